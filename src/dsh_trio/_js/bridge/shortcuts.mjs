// Ways around the runtime's slowest paths. Each checks that it applies, or steps aside.

import { plain } from './services.mjs'

export function takeShortcuts(ctx, transport, lookup) {
  lookup.install(plain(ctx, 'sessionPersistence'))
  readLinesInLinearTime(transport)
  writeOncePerTick(transport)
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

/** Each delta is a system call that also wakes us. Other frames are better read while it works. */
function writeOncePerTick(transport) {
  const { output, write } = transport
  if (!output?.cork || !write) return
  transport.write = (message) => {
    if (message.method === 'trio/event' && !output.writableCorked) {
      output.cork()
      process.nextTick(() => output.uncork())
    }
    write.call(transport, message)
  }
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
