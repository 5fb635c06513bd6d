// Finds processes by a variable that they inherited, which neither `&` nor `setsid` takes away.

import { randomBytes } from 'node:crypto'
import { readdirSync, readFileSync } from 'node:fs'

const MAX_SWEEPS = 10

/** A new variable's name. The runtime would keep one that starts with DSH_ from its commands. */
export function newMark() {
  return `TRIO_WORK_${randomBytes(12).toString('hex').toUpperCase()}`
}

/** The other processes that have `mark`, with `value` if one is given. Only Linux can tell. */
export function marked(mark, value) {
  if (process.platform !== 'linux') return []
  const entry = value === undefined ? `${mark}=` : `${mark}=${value}\0`
  const hasMark = (pid) => {
    try {
      return readFileSync(`/proc/${pid}/environ`).includes(entry)
    } catch {
      return false // It has ended, or is another user's.
    }
  }
  const pids = readdirSync('/proc').map(Number)
  return pids.filter((pid) => pid && pid !== process.pid && hasMark(pid))
}

export function killMarked(mark, value, isSpared = () => false) {
  // One may have forked since it was seen.
  for (let sweep = 0; sweep < MAX_SWEEPS; sweep++) {
    const pids = marked(mark, value).filter((pid) => !isSpared(pid))
    if (!pids.length) return
    for (const pid of pids) {
      try {
        process.kill(pid, 'SIGKILL')
      } catch {
        // It has ended by itself.
      }
    }
  }
}

/** What Linux knows of a process, or nothing if it has ended. */
export function statusOf(pid) {
  try {
    const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ')
    return fields[0] === 'Z' ? undefined : { group: Number(fields[2]), started: fields[19] }
  } catch {
    return undefined
  }
}
