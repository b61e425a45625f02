TEST_TOOLS += chromium
