TEST_TOOLS += nats-server
