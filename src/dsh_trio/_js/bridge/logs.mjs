// The stored sessions as files. The runtime's own listing fails whole if one of them is damaged.

import fs from 'node:fs'
import { basename, dirname, join, sep } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import zlib from 'node:zlib'

const LOG = /^session(?:\.v(\d+))?\.jsonl(?:\.zstd)?$/
// A copy of the log's last title, so that a listing need not read each log to its end.
const TITLE = 'title.txt'
const HEAD_BYTES = 64 << 10
const MAX_HEADERS = 100_000
const SLICE_MS = 10

/** Whether sessions are stored as files that we can read. */
export function isFiles(persistence) {
  return Boolean(persistence?.root && persistence.locate && persistence.compression)
}

/** The name of a session's folder, in whichever workspace's folder it is. */
export function folderName(persistence, id) {
  return basename(dirname(persistence.locate({ id }).path))
}

/** Each session's folder. It pauses often, so that the sessions that are running go on. */
export async function* folders({ root }) {
  let paused = performance.now()
  for (const workspace of entriesOf(root)) {
    for (const name of entriesOf(root + sep + workspace)) {
      yield root + sep + workspace + sep + name
      if (performance.now() - paused < SLICE_MS) continue
      await setImmediate()
      paused = performance.now()
    }
  }
}

export function entriesOf(folder) {
  try {
    return fs.readdirSync(folder)
  } catch {
    return [] // It is a file, or has just been deleted.
  }
}

/** The paths of a session's logs, the newest format first. */
export function logsIn(folder) {
  const versionOf = (name) => Number(LOG.exec(name)[1] ?? 0)
  const names = entriesOf(folder).filter((name) => LOG.test(name))
  return names.sort((a, b) => versionOf(b) - versionOf(a)).map((name) => join(folder, name))
}

/** By folder: a header, which never changes, and what the folder was like when it was read. */
const headers = new Map()

/** A session's header, or nothing if it cannot be read. */
export function headerOf(folder) {
  try {
    const { ino, ctimeMs } = fs.statSync(folder)
    const known = headers.get(folder)
    if (known?.ino === ino && known.ctimeMs === ctimeMs) return known.header
    const header = JSON.parse(firstLines(folder).next().value)
    if (typeof header.id !== 'string' || typeof header.createdAt !== 'number') return undefined
    if (headers.size < MAX_HEADERS) headers.set(folder, { ino, ctimeMs, header })
    return header
  } catch {
    return undefined
  }
}

export function titleOf(folder) {
  try {
    return savedTitle(folder) ?? firstTitle(firstLines(folder))
  } catch {
    return undefined
  }
}

export function saveTitle(persistence, header, title) {
  if (!isFiles(persistence)) return
  const folder = dirname(persistence.locate(header).path)
  if (savedTitle(folder) !== title) fs.writeFileSync(join(folder, TITLE), title, { mode: 0o600 })
}

/** The text of a log, piece by piece, up to any damage. Each save is a zstd frame of whole lines. */
export function* textsOf(log, bytes = fs.readFileSync(log)) {
  if (!log.endsWith('.zstd')) return yield bytes.toString()
  for (let start = 0; start < bytes.length;) {
    let text
    try {
      const end = frameEnd(bytes, start)
      if (end > bytes.length) return
      text = zlib.zstdDecompressSync(bytes.subarray(start, end)).toString()
      start = end
    } catch {
      return
    }
    yield text
  }
}

/** By RFC 8878. Some versions of Node read on past a frame, and then lose it to a later cut. */
function frameEnd(bytes, start) {
  const flags = bytes.readUInt8(start + 4)
  const isOneSegment = (flags >> 5) & 1
  const windowSize = 1 - isOneSegment
  let at = start + 5 + windowSize + [0, 1, 2, 4][flags & 3] + [isOneSegment, 2, 4, 8][flags >> 6]
  for (let isLast = 0; !isLast;) {
    const block = bytes.readUIntLE(at, 3)
    const isRepeatedByte = ((block >> 1) & 3) === 1
    at += 3 + (isRepeatedByte ? 1 : block >> 3)
    isLast = block & 1
  }
  const hasChecksum = flags & 4
  return at + (hasChecksum ? 4 : 0)
}

function* firstLines(folder) {
  const [log] = logsIn(folder)
  for (const text of textsOf(log, readHead(log))) yield* text.split('\n').slice(0, -1)
}

const head = Buffer.allocUnsafe(HEAD_BYTES)

function readHead(log) {
  const file = fs.openSync(log)
  try {
    return head.subarray(0, fs.readSync(file, head))
  } finally {
    fs.closeSync(file)
  }
}

function savedTitle(folder) {
  const file = join(folder, TITLE)
  return (fs.existsSync(file) && fs.readFileSync(file, 'utf8')) || undefined
}

/** The title that the runtime took from the first prompt. */
function firstTitle(lines) {
  for (const line of lines) {
    if (line.startsWith('{"type":"turn/end"')) break
    if (line.startsWith('{"type":"session/title"')) return JSON.parse(line).data.title
  }
}
