// A client of Lambda's Runtime API.
'use strict';

const http = require('node:http');
const net = require('node:net');
const { Writable } = require('node:stream');
const { format } = require('node:util');

const PREFIX = '/2018-06-01/runtime/';
const ERROR_TYPE = 'Lambda-Runtime-Function-Error-Type';
const ERROR_BODY = 'Lambda-Runtime-Function-Error-Body';
const WITH_PRELUDE = 'application/vnd.awslambda.http-integration-response';
// The server takes 16 KiB of trailers.
const MOST_IN_TRAILER = 800;

// It has no timers, which would lapse in a frozen container.
const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });

/** @typedef {{ headers: http.IncomingHttpHeaders, body: string }} Answer */

function address() {
  const [host, port] = String(process.env.AWS_LAMBDA_RUNTIME_API).split(':');
  return { host, port: Number(port) };
}

/**
 * @param {string} method
 * @param {string} path
 * @returns {[http.ClientRequest, Promise<Answer>]}
 */
function open(method, path) {
  const request = http.request({ agent, ...address(), method, path: PREFIX + path });
  const answer = new Promise((resolve, reject) => {
    request.on('error', reject).on('response', (response) => {
      let body = '';
      response.setEncoding('utf8').on('error', reject).on('data', (text) => (body += text));
      response.on('end', () => resolve({ headers: response.headers, body }));
    });
  });
  return [request, answer];
}

/** @type {net.Socket | undefined} */
let connection;

/**
 * Like `open`, for what is not streamed. Node's own client would double the time of a warm call, and
 * the server always states its reply's length.
 * @param {string} method
 * @param {string} path
 * @param {string} body
 * @returns {Promise<Answer>}
 */
function exchange(method, path, body) {
  if (!connection?.writable) {
    connection = net.connect({ ...address(), noDelay: true }).on('error', () => {});
  }
  const socket = connection.ref();
  const length = Buffer.byteLength(body);
  socket.write(`${method} ${PREFIX}${path} HTTP/1.1\r\nhost: api\r\ncontent-length: ${length}\r\n\r\n${body}`);
  return new Promise((resolve, reject) => {
    /** @type {Buffer[]} */
    let chunks = [];
    /** @type {http.IncomingHttpHeaders | undefined} */
    let headers;
    let size = 0;
    const fail = () => reject(new Error('The Runtime API closed the connection'));
    const take = (/** @type {Buffer} */ chunk) => {
      chunks.push(chunk);
      size += chunk.length;
      if (!headers) {
        const bytes = Buffer.concat(chunks);
        const end = bytes.indexOf('\r\n\r\n');
        if (end < 0) {
          return;
        }
        const lines = bytes.toString('latin1', 0, end).split('\r\n').slice(1);
        headers = /** @type {http.IncomingHttpHeaders} */ (Object.fromEntries(lines.map(nameAndValue)));
        chunks = [bytes.subarray(end + 4)];
        size = chunks[0].length;
      }
      if (size >= Number(headers['content-length'] ?? 0)) {
        // Unreferenced, so that Node can tell when a handler has nothing left to wait for.
        socket.off('data', take).off('close', fail).unref();
        if (headers.connection === 'close') {
          socket.destroy();
        }
        resolve({ headers, body: Buffer.concat(chunks).toString() });
      }
    };
    socket.on('data', take).on('close', fail);
  });
}

/** @param {string} line */
function nameAndValue(line) {
  const colon = line.indexOf(':');
  return [line.slice(0, colon).toLowerCase(), line.slice(colon + 1).trim()];
}

const next = () => exchange('GET', 'invocation/next', '');

/**
 * @param {string} path
 * @param {string} json
 */
function post(path, json) {
  // An error may have to be reported while another request waits for its answer.
  if (connection?.listenerCount('data')) {
    connection = undefined;
  }
  return exchange('POST', path, json);
}

/**
 * @param {any} error
 * @param {number} [most] characters of its message, and of its stack
 */
function describe(error, most) {
  const isError = typeof error?.stack === 'string' && typeof error.name === 'string';
  return JSON.stringify({
    errorType: isError ? error.name : typeof error,
    errorMessage: format('%s', isError ? error.message : error).slice(0, most),
    trace: isError ? error.stack.slice(0, most).split('\n') : [],
  });
}

/** What a streaming handler writes to. A failure before its first bytes is an ordinary error. */
class ResponseStream extends Writable {
  /** @type {[http.ClientRequest, Promise<Answer>] | undefined} */
  #post;
  #path;
  #type = 'application/octet-stream';
  #prelude = '';

  /** @param {string} id */
  constructor(id) {
    super();
    this.#path = `invocation/${id}`;
  }

  /** @param {string} type */
  setContentType(type) {
    this.#type = type;
  }

  /**
   * @param {ResponseStream} stream
   * @param {object} head its `statusCode`, `headers` and `cookies`
   */
  static from(stream, head) {
    stream.#type = WITH_PRELUDE;
    stream.#prelude = JSON.stringify(head) + '\0'.repeat(8);
    return stream;
  }

  #begin() {
    if (!this.#post) {
      this.#post = open('POST', `${this.#path}/response`);
      const [request, answer] = this.#post;
      answer.catch((error) => this.destroy(error));
      request.setHeader('Lambda-Runtime-Function-Response-Mode', 'streaming');
      request.setHeader('Content-Type', this.#type);
      request.setHeader('Trailer', `${ERROR_TYPE}, ${ERROR_BODY}`);
      request.write(this.#prelude);
    }
    return this.#post;
  }

  /** @type {Writable['_write']} */
  _write(chunk, _encoding, done) {
    this.#begin()[0].write(chunk, done);
  }

  /** @type {Writable['_final']} */
  _final(done) {
    const [request, answer] = this.#begin();
    request.end();
    answer.then(() => done(), done);
  }

  /** @param {unknown} error */
  fail(error) {
    if (!this.#post) {
      this.#post = open('POST', `${this.#path}/error`);
      this.#post[0].end(describe(error));
    } else if (!this.#post[0].writableEnded) {
      const body = Buffer.from(describe(error, MOST_IN_TRAILER)).toString('base64');
      this.#post[0].addTrailers({ [ERROR_TYPE]: 'Runtime.StreamError', [ERROR_BODY]: body });
      this.#post[0].end();
    }
    this.destroy();
    return this.#post[1];
  }
}

module.exports = { ResponseStream, describe, next, post };
