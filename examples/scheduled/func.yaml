name: scheduled
runtime: python
config:
  EXPIRES: 2030-01-31
triggers:
  - name: every-morning
    type: cron
    source: "0 8 * * *"
    time_zone: Europe/Paris
    body: The domain name
