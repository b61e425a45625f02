/** @param {{ name?: string, queryStringParameters?: { name?: string } }} event */
export async function handler(event) {
  // A request to the trigger has its query there. Any other call's event is its body.
  const { name = 'world' } = event.queryStringParameters ?? event;
  console.log(`Greeting ${name}`);
  return { message: `Hello, ${name}!` };
}
