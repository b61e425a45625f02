TEST_TOOLS += python-boto3
