// The probe that tests/e2e/runtimes/mod.rs describes.
'use strict';

const fs = require('node:fs');

const greeting = process.env.GREETING;
/** @type {((value: unknown) => void)[]} */
const waiting = [];

/** @type {import('../../../images/env-node/serving').Handler} */
exports.handler = async (_input, context) => {
  const action = context.headers['test-do'];
  if (action === 'echo') {
    return context.rawBody;
  }
  if (action === 'fail') {
    throw new Error('asked to fail');
  }
  if (action === 'meet') {
    await new Promise((resolve) => {
      if (waiting.push(resolve) === 3) {
        waiting.forEach((wake) => wake(undefined));
      }
    });
  }
  if (action === 'chatter') {
    console.log('.'.repeat(200000));
  }
  console.log('to stdout');
  console.error('to stderr');
  context.response.status = 201;
  context.response.headers['X-Probe'] = 'yes';
  return {
    app: context.config.FN_APP_NAME,
    call: context.callId,
    greeting,
    secret: context.config.TOKEN,
    secret_file: fs.readFileSync(`${process.env.FN_SECRETS_DIR}/TOKEN`, 'utf8'),
    hour: new Date(0).getHours(),
    method: context.method,
    url: context.url || '',
    param: context.params.item_id || '',
  };
};
