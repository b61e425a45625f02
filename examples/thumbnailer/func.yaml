name: thumbnailer
runtime: python
memory: 256Mi
config:
  SIZE: 128
triggers:
  - name: thumbnail
    type: http
    source: /thumbnail
    methods: [POST]
