// Runs a handler that was written for AWS Lambda, as Lambda's own runtime for Node would.
'use strict';

const { finished } = require('node:stream/promises');
const { ResponseStream, describe, next, post } = require('./lambda-api');
const { candidates, load } = require('./loading');

const DEFAULT_HANDLER = 'index.handler';
const streaming = new WeakSet();

/** Tells the server of an error that no handler's promise has caught. */
let report = (/** @type {unknown} */ error) => post('init/error', describe(error));

/** @param {string} handler `file.export` */
async function serveLambda(handler) {
  const name = (process.env._HANDLER = handler || DEFAULT_HANDLER);
  process.env.AWS_EXECUTION_ENV ??= `AWS_Lambda_nodejs${parseInt(process.versions.node)}.x`;
  Reflect.set(globalThis, 'awslambda', {
    HttpResponseStream: { from: ResponseStream.from },
    streamifyResponse: (/** @type {Function} */ it) => streaming.add(it) && it,
  });
  process.on('uncaughtException', exitWith);
  const found = await find(name).catch(exitWith);
  for (;;) {
    const { headers, body } = await next();
    const id = String(headers['lambda-runtime-aws-request-id']);
    const serve = streaming.has(found) ? stream : answer;
    await serve(id, found, JSON.parse(body), contextOf(id, headers));
    report = async () => ({ headers: {}, body: '' });
  }
}

/**
 * @param {unknown} error
 * @returns {Promise<never>}
 */
async function exitWith(error) {
  console.error(error);
  try {
    await report(error);
  } finally {
    process.exit(1);
  }
}

/**
 * @param {string} handler
 * @returns {Promise<Function>}
 */
async function find(handler) {
  // The file's name ends at its first dot, and the rest is a path through what it exports.
  const [, file, name, rest] = /^(.*?[^./]+)\.([^./]+)\.?([^/]*)$/.exec(handler) ?? ['', 'index', handler, ''];
  const loaded = await load(`${file}.${name}`).catch((error) => {
    if (error instanceof SyntaxError) {
      error.name = 'Runtime.UserCodeSyntaxError';
    } else if (/MODULE_NOT_FOUND$/.test(error?.code)) {
      error.name = 'Runtime.ImportModuleError';
    }
    throw error;
  });
  const within = (/** @type {any} */ top) => (rest ? rest.split('.').reduce((value, key) => value?.[key], top) : top);
  const found = candidates(loaded, []).map(within).find((value) => typeof value === 'function');
  if (!found) {
    throw Object.assign(new Error(`${handler} is undefined or not exported`), { name: 'Runtime.HandlerNotFound' });
  }
  return found;
}

/**
 * @param {string} id
 * @param {import('node:http').IncomingHttpHeaders} headers
 */
function contextOf(id, headers) {
  const { env } = process;
  const header = (/** @type {string} */ name) => headers[`lambda-runtime-${name}`]?.toString();
  const [trace, client] = [header('trace-id'), header('client-context')];
  if (trace) {
    env._X_AMZN_TRACE_ID = trace;
  } else {
    delete env._X_AMZN_TRACE_ID;
  }
  return {
    callbackWaitsForEmptyEventLoop: true,
    functionName: env.AWS_LAMBDA_FUNCTION_NAME,
    functionVersion: env.AWS_LAMBDA_FUNCTION_VERSION,
    memoryLimitInMB: env.AWS_LAMBDA_FUNCTION_MEMORY_SIZE,
    logGroupName: env.AWS_LAMBDA_LOG_GROUP_NAME,
    logStreamName: env.AWS_LAMBDA_LOG_STREAM_NAME,
    invokedFunctionArn: header('invoked-function-arn'),
    awsRequestId: id,
    // Node reads a header's bytes as Latin-1.
    clientContext: client && JSON.parse(Buffer.from(client, 'latin1').toString()),
    getRemainingTimeInMillis: () => Number(header('deadline-ms')) - Date.now(),
  };
}

/** @typedef {ReturnType<typeof contextOf>} Context */

/**
 * Settles as `work` does, or as `whenIdle` does once Node has nothing left to wait for.
 * @param {Promise<unknown>} work
 * @param {() => unknown} whenIdle
 */
async function unlessIdle(work, whenIdle) {
  let listener = () => {};
  // From a task of its own, since Node would otherwise exit before the next request is made.
  const idle = new Promise((resolve) => process.once('beforeExit', (listener = () => void setImmediate(resolve))));
  try {
    return await Promise.race([work, idle.then(whenIdle)]);
  } finally {
    process.off('beforeExit', listener);
  }
}

/**
 * Takes a handler's result in each way that Lambda does: from its promise, its callback or its context.
 * The first counts.
 * @param {Function} handler
 * @param {unknown} event
 * @param {Context} context
 */
function resultOf(handler, event, context) {
  /** @type {() => unknown} */
  let whenIdle = () => null;
  const work = new Promise((resolve, reject) => {
    let hasAnswered = false;
    /** @type {(waits: boolean, error: unknown, result?: unknown) => void} */
    const settle = (waits, error, result) => {
      if (hasAnswered) {
        return;
      } else if (error != null) {
        reject(error);
      } else if (waits) {
        whenIdle = () => result;
      } else {
        resolve(result);
      }
      hasAnswered = true;
    };
    const done = settle.bind(null, false);
    const succeed = done.bind(null, null);
    const fail = (/** @type {unknown} */ error) => done(error ?? 'handled');
    /** @type {typeof done} */
    const callback = (error, result) => settle(context.callbackWaitsForEmptyEventLoop, error, result);
    const returned = handler(event, Object.assign(context, { succeed, fail, done }), callback);
    if (typeof returned?.then === 'function') {
      returned.then(succeed, fail);
      whenIdle = hasAnswered ? whenIdle : () => Promise.reject(new Error("The handler's promise was never settled"));
    }
  });
  return unlessIdle(work, () => whenIdle());
}

/**
 * @param {string} id
 * @param {Function} handler
 * @param {unknown} event
 * @param {Context} context
 */
async function answer(id, handler, event, context) {
  report = (error) => post(`invocation/${id}/error`, describe(error));
  let json;
  try {
    json = JSON.stringify(await resultOf(handler, event, context)) ?? 'null';
    // A rejection that the handler has left unhandled then fails this call, and not the next.
    await new Promise(setImmediate);
  } catch (error) {
    console.error(error);
    return report(error);
  }
  return post(`invocation/${id}/response`, json);
}

/**
 * @param {string} id
 * @param {Function} handler
 * @param {unknown} event
 * @param {Context} context
 */
async function stream(id, handler, event, context) {
  const response = new ResponseStream(id);
  report = (error) => response.fail(error);
  try {
    const work = Promise.all([finished(response), (async () => handler(event, response, context))()]);
    await unlessIdle(work, () => Promise.reject(new Error('The handler did not end its stream')));
  } catch (error) {
    console.error(error);
    await report(error);
  }
}

module.exports = { serveLambda };
