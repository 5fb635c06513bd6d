// Ways around the runtime's slowest paths. Each checks that it applies, or steps aside.

import { plain, wrap } from './services.mjs'

export function takeShortcuts(ctx, transport, lookup) {
  lookup.install(plain(ctx, 'sessionPersistence'))
  readLinesInLinearTime(transport)
  writeOncePerTick(transport)
  listToolsOncePerPrompt(plain(ctx, 'tools'), plain(ctx, 'systemPrompt'))
  readStateWithoutProxies(plain(ctx, 'sessionProjections'))
}

/** The stock reader rescans its whole buffer for each chunk, so give it whole lines only. */
function readLinesInLinearTime(transport) {
  const { input, onData } = transport
  if (!input?.listeners?.('data').includes(onData)) return
  const partial = []
  transport.onData = (chunk) => {
    partial.push(typeof chunk === 'string' ? Buffer.from(chunk) : chunk)
    if (partial.at(-1).includes(10)) onData(Buffer.concat(partial.splice(0)))
  }
  input.on('data', transport.onData).off('data', onData)
}

/** Each frame is a system call that also wakes us. Those that we act on do not wait for others. */
function writeOncePerTick(transport) {
  const { output, write } = transport
  if (!output?.cork || !write) return
  transport.write = (message) => {
    const canWait = message.id === undefined && message.params?.status !== 'idle'
    if (canWait && !output.writableCorked) {
      output.cork()
      setImmediate(() => output.uncork())
    }
    write.call(transport, message)
    if (!canWait) output.uncork()
  }
}

/** Many sections of the system prompt ask about a tool, and each question lists them all anew. */
function listToolsOncePerPrompt(tools, systemPrompt) {
  let views
  wrap(tools, 'view', (view, scope) => {
    if (!views) return view(scope)
    if (!views.has(scope)) views.set(scope, view(scope))
    return views.get(scope)
  })
  // Only until the first await, as a tool may be added after that.
  const sharingViews = (stock, ...args) => {
    views = new Map()
    try {
      return stock(...args)
    } finally {
      views = undefined
    }
  }
  for (const method of ['assemble', 'refreshContext']) wrap(systemPrompt, method, sharingViews)
}

/** A service's `this` is a proxy that builds a context for each call, which these never use. */
function readStateWithoutProxies(service) {
  const methods = ['stateOf', 'materializeCells', 'cellFor', 'buildCell', 'advanceCell']
  const known = [...methods, 'registrations']
  const isSelfContained = (name) =>
    typeof service?.[name] === 'function' &&
    [...String(service[name]).matchAll(/this\.?(\w*)/g)].every(([, used]) => known.includes(used))
  if (methods.every(isSelfContained)) service.stateOf = service.stateOf.bind(service)
}
