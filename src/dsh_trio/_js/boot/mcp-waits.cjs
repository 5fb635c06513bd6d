// Notes on stderr which MCP servers the start is waiting for, so that a timeout can name them.
// launch/_diagnose.py reads these lines.

const NOTE_AFTER_MS = 500
// The runtime's first output is its answer to the handshake.
const isStarting = () => !process.stdout.bytesWritten

const isAnswer = (data) => data.includes('"jsonrpc"') && data.includes('"id"')

/** Begin a wait, and return the function that ends it. A short one leaves no trace. */
function waitFor(name) {
  let isNoted = false
  const timer = setTimeout(() => {
    isNoted = isStarting()
    if (isNoted) process.stderr.write(`dsh-trio: waiting for mcp-${name}\n`)
  }, NOTE_AFTER_MS).unref()
  return () => {
    clearTimeout(timer)
    if (isNoted) process.stderr.write(`dsh-trio: done waiting for mcp-${name}\n`)
  }
}

/** A stdio server owes an answer from when it is sent an id until it writes one, or exits. */
exports.watchProcess = (name, child) => {
  if (!isStarting() || !child.stdin) return child
  let endWait
  const stop = () => {
    endWait?.()
    endWait = undefined
  }
  const { write } = child.stdin
  child.stdin.write = function (data, ...rest) {
    if (isStarting() && data.includes('"id"')) endWait ??= waitFor(name)
    return write.call(this, data, ...rest)
  }
  child.stdout.on('data', (data) => endWait && isAnswer(data) && stop())
  return child.on('exit', stop)
}

/** An HTTP server owes an answer until its response has one, or ends. */
exports.watchFetch = () => {
  const names = new Map()
  for (let index = 0; process.env[`DSH_TRIO_MCP_${index}`]; index++) {
    const { url, serverName } = JSON.parse(process.env[`DSH_TRIO_MCP_${index}`])
    if (URL.canParse(url)) names.set(new URL(url).href, serverName)
  }
  if (!names.size) return
  const { fetch } = globalThis
  globalThis.fetch = (input, init) => {
    const name = isStarting() && init?.method === 'POST' && names.get(String(input))
    const pending = fetch(input, init)
    if (name) pending.then(awaitAnswer).catch(ignore).finally(waitFor(name))
    return pending
  }
}

const ignore = () => {} // The runtime's own reader gets the same error.

async function awaitAnswer(response) {
  const reader = response.clone().body.getReader()
  let step
  do step = await reader.read()
  while (!step.done && !isAnswer(Buffer.from(step.value)))
  reader.cancel().catch(ignore) // It settles only once the runtime is done with the body too.
}
