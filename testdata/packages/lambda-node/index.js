// Handlers in each of the styles that Lambda's runtime for Node takes.
'use strict';

const awslambda = Reflect.get(globalThis, 'awslambda');

/** @type {(event: any, context: any) => Promise<object>} */
exports.handler = async (event, context) => {
  console.log('handling');
  if (event.do === 'fail') {
    throw new RangeError('asked to fail');
  } else if (event.do === 'throw later') {
    await new Promise(() => setTimeout(() => JSON.parse('{')));
  }
  return { event, id: context.awsRequestId, custom: context.clientContext?.custom, hasTime: context.getRemainingTimeInMillis() > 0 };
};

/** @type {(event: any, context: any, callback: Function) => void} */
exports.withCallback = (event, context, callback) => {
  setTimeout(() => console.log('left over'), 50);
  if (event.do === 'succeed') {
    context.succeed('succeeded');
  } else if (event.do !== 'nothing') {
    callback(event.do === 'fail' ? 'failed' : null, 'called back');
  }
};

exports.nested = {
  /** @type {(event: any, context: any, callback: Function) => Promise<void>} */
  both: async (_event, _context, callback) => callback(null, 'called back'),
};

exports.streaming = awslambda.streamifyResponse(async (/** @type {any} */ event, /** @type {any} */ raw) => {
  const stream = awslambda.HttpResponseStream.from(raw, { statusCode: 201, headers: { 'X-Probe': 'yes' } });
  if (event.rawQueryString === 'refuse') {
    throw new Error('asked to refuse');
  }
  stream.write('first\n');
  await new Promise((resolve) => setTimeout(resolve, 100));
  if (event.rawQueryString === 'break') {
    throw new Error('asked to break'.repeat(1000));
  }
  stream.end('last\n');
});
