// Finds processes by what they inherited: a variable, which neither `&` nor `setsid` takes away,
// and a number in their limit on file locks, which Linux ignores and `env -i` leaves alone.

import { randomBytes } from 'node:crypto'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { basename } from 'node:path'

const MAX_SWEEPS = 10
const PRLIMIT = '/usr/bin/prlimit'
// A limit is this runtime's number and then a serial, which is 0 in the runtime. See orphans.py.
const SERIALS = 1n << 22n
const RUNTIME = BigInt(`0x1${(process.env.DSH_TRIO_MARKER ?? newMark().name).slice(-10)}`)
delete process.env.DSH_TRIO_MARKER // No other runtime may take it for its own.
let serial = 0n

/** The runtime would keep a variable whose name starts with DSH_ from its commands. */
export function newMark() {
  return { name: `TRIO_WORK_${randomBytes(12).toString('hex').toUpperCase()}`, limits: new Map() }
}

/** `spec` for a process that has `mark` with `value`. */
export function withMark(spec, { name, limits }, value) {
  const env = { ...spec.env, [name]: String(value) }
  // A sandbox ends its own processes, and only a shell starts what the model asks for.
  const isShell = basename(spec.argv[0]) === 'bash'
  if (!isShell || !existsSync(PRLIMIT) || limitsOf('self').hard !== 'unlimited') {
    return { ...spec, env }
  }
  if (!limits.has(value)) limits.set(value, RUNTIME * SERIALS + 1n + (serial++ % (SERIALS - 1n)))
  return { ...spec, env, argv: [PRLIMIT, `--locks=${limits.get(value)}:`, '--', ...spec.argv] }
}

/** The other processes that have `mark`, with `value` if one is given. */
export function marked({ name, limits }, value) {
  const entry = value === undefined ? `${name}=` : `${name}=${value}\0`
  const wanted = value === undefined ? [...limits.values()] : [limits.get(value)]
  return find(entry, wanted[0] && ((limit) => wanted.includes(limit)))
}

/** What has the runtime's own `mark`, or came from one of its commands. */
export function leftBehind({ name }, isParentGone) {
  // The parent has the runtime's own limit too if it is a wrapper script.
  const isOurs = (limit) => limit / SERIALS === RUNTIME && (isParentGone || limit % SERIALS > 0n)
  return find(`${name}=`, (isParentGone || serial > 0n) && isOurs)
}

export function killAll(findPids) {
  // One may have forked since it was seen.
  for (let sweep = 0; sweep < MAX_SWEEPS; sweep++) {
    const pids = findPids()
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
  const fields = read(pid, 'stat').split(') ').at(-1).split(' ')
  if (!fields[0] || fields[0] === 'Z') return undefined
  return { parent: Number(fields[1]), group: Number(fields[2]), started: fields[19] }
}

/** The processes with a variable or a limit, and their descendants. Only Linux can tell. */
function find(entry, isOurLimit) {
  if (process.platform !== 'linux') return []
  const hasLimit = (pid) => isOurLimit(BigInt(limitsOf(pid).soft ?? 0)) && statusOf(pid)
  const hasMark = (pid) => read(pid, 'environ').includes(entry) || (isOurLimit && hasLimit(pid))
  const all = readdirSync('/proc').map(Number)
  const others = all.filter((pid) => pid && pid !== process.pid)
  const found = new Set(others.filter(hasMark))
  // `su` takes both marks from its child, but stays its parent.
  const children = Map.groupBy(found.size ? others : [], (pid) => statusOf(pid)?.parent)
  for (const pid of found) for (const child of children.get(pid) ?? []) found.add(child)
  return [...found]
}

function limitsOf(pid) {
  const [, soft, hard] = read(pid, 'limits').match(/^Max file locks +(?:(\d+)|\w+) +(\w+)/m) ?? []
  return { soft, hard }
}

function read(pid, file) {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'latin1')
  } catch {
    return '' // It has ended, or is another user's.
  }
}
