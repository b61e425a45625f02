name: webhook
runtime: python
timeout: 10s
secrets: [WEBHOOK_SECRET]
triggers:
  - name: receive
    type: http
    source: /webhook
    methods: [POST]
