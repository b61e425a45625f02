schema_version: 20180708
name: orders
version: 0.0.3
image: orders:3
memory: 256
cpus: 0.5
timeout: 90
config:
  PORT: 8080
  RATE: 1.10
  ZIP: 01234
  COUNTRY: NO
  DEBUG: true
  GREETING: Grüß dich
annotations:
  owners: [ada, 7]
triggers:
  - name: order
    type: http
    source: /orders/{id}
    methods: [GET, PUT]
