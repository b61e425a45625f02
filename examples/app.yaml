name: examples
