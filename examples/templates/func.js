'use strict';

/**
 * @param {unknown} input the request's body, parsed if it is JSON
 * @param {{rawBody: Buffer}} context
 */
exports.handler = async (input, context) => {
  const name = context.rawBody.toString().trim() || 'world';
  console.log(`Greeting ${name}`);
  return `Hello, ${name}!\n`;
};
