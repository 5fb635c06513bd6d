// Ends the runtime with the process that started it, and its commands with the runtime.
// It is a plugin in its own right, for a runtime that has no bridge.

import { killAll, leftBehind, newMark } from './marks.mjs'

const POLL_MS = 500
const GRACE_MS = 2000
const WATCHED = Symbol.for('dsh-trio.lifetime')

export function apply() {
  if (process[WATCHED]) return
  process[WATCHED] = true
  const mark = newMark()
  process.env[mark.name] = '1'
  const parent = process.ppid
  const killCommands = () => killAll(() => leftBehind(mark, process.ppid !== parent))
  process.on('exit', killCommands)

  // The end of stdin is not enough: a worker that the parent forked keeps the pipe open.
  const watch = setInterval(() => {
    if (process.ppid === parent) return
    clearInterval(watch)
    killCommands()
    process.kill(process.pid, 'SIGTERM')
    // An orderly exit waits for output that nobody reads any more.
    setTimeout(() => process.exit(1), GRACE_MS)
  }, POLL_MS).unref()
}
