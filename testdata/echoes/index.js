// An echo for Lambda's protocol.
'use strict';

/** @param {unknown} event */
exports.handler = async (event) => event;
