// Deletes a session: its log, its subagents' logs, and the files that only they refer to.

import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { notFound, unsupported } from './errors.mjs'
import { entriesOf, folderName, folders, headerOf, isFiles, logsIn, textsOf } from './logs.mjs'
import { plain } from './services.mjs'
import { storage } from './stored.mjs'

const IMAGE = /"attachmentId":"sha256:([0-9a-f]{64})"/g
// A log is full of text that the model chose, so only the runtime's own names count as its files.
const SPILLED =
  /(?<=[\s"])\/[^\s"\\]{1,1024}\/(?:session-[0-9a-f]{12}\/[0-9a-f]{12}-[\w~.-]+\.txt|dsh-subprocess-\d+-\d+-[0-9a-f]{12}-std(?:out|err)\.log)/g

/** `release(id)` stops and closes a session that is open here. */
export async function deleteSession(ctx, { sessions, commands, release }, sessionId) {
  const persistence = storage(ctx)
  if (!isFiles(persistence)) throw unsupported('only sessions stored as files can be deleted')
  await release(sessionId)
  // Another session's use of an image counts only once it is in that session's log.
  await Promise.allSettled(ctx.sessions.list().map((session) => ctx.sessions.flush(session)))
  const { doomed, others } = await divide(persistence, sessionId)
  if (!doomed.length) throw notFound(sessionId)

  const leases = []
  try {
    for (const { id, folder } of doomed) {
      await release(id)
      sessions.claims.take(id)
      leases.push(await persistence.acquireLease?.(id, undefined, folder))
    }
    await removeFiles(ctx, filesOf(ctx, commands, doomed), others)
    // The session itself goes last, so that a delete that was cut short can be repeated.
    for (const { id, folder } of doomed.toReversed()) {
      await forgetCached(ctx, persistence, id)
      commands.spilled.delete(id)
      await rm(folder, { recursive: true, force: true })
    }
  } finally {
    await Promise.allSettled(leases.map((lease) => lease?.release()))
    for (const { id } of doomed) if (!sessions.get(id)) sessions.claims.release(id)
  }
}

/** The session and its subagents, parents first, and the folders of all other sessions. */
async function divide(persistence, sessionId) {
  const name = folderName(persistence, sessionId)
  const doomed = []
  const children = new Map()
  const others = new Set()
  for await (const folder of folders(persistence)) {
    // By its folder, so that a session too damaged to read can be deleted too.
    if (basename(folder) === name) {
      if (logsIn(folder).length) doomed.push({ id: sessionId, folder })
      continue
    }
    others.add(folder)
    const { id, parentSession, origin, isSeeded, seedLength } = headerOf(folder) ?? {}
    // A fork that was made in the web page names its origin too.
    if (!parentSession || (origin !== 'subagent' && (isSeeded || seedLength))) continue
    if (!children.has(parentSession)) children.set(parentSession, [])
    children.get(parentSession).push({ id, folder })
  }
  for (const { id } of doomed) {
    for (const child of children.get(id) ?? []) if (others.delete(child.folder)) doomed.push(child)
  }
  return { doomed, others }
}

/** The images and spilled output of some sessions. A log refers to each by its file's name. */
function filesOf(ctx, commands, doomed) {
  const images = plain(ctx, 'attachments')?.root
  const spills = plain(ctx, 'spillStore')?.root
  const files = new Set()
  for (const { id, folder } of doomed) {
    for (const text of textsIn(folder)) {
      for (const [file] of text.matchAll(SPILLED)) files.add(file)
      for (const [, hash] of images ? text.matchAll(IMAGE) : []) {
        files.add(join(images, 'objects', hash.slice(0, 2), hash))
      }
    }
    for (const file of commands.spilled.get(id) ?? []) files.add(file)
    if (!spills) continue
    const own = join(
      spills,
      `session-${createHash('sha256').update(id).digest('hex').slice(0, 12)}`,
    )
    for (const name of entriesOf(own)) files.add(join(own, name))
  }
  return new Set([...files].filter((file) => existsSync(file)))
}

async function removeFiles(ctx, files, others) {
  for await (const folder of files.size ? folders(storage(ctx)) : []) {
    if (!others.has(folder)) continue
    for (const text of textsIn(folder)) {
      for (const file of files) if (text.includes(basename(file))) files.delete(file)
    }
    if (!files.size) return
  }
  for (const file of files) await rm(file, { force: true })

  const { root, cacheRoot = root } = plain(ctx, 'attachments') ?? {}
  if (![...files].some((file) => root && file.startsWith(root))) return
  // Nothing says which image a scaled copy is of. They are made again when needed.
  const copies = join(cacheRoot, 'request-images')
  for (const folder of entriesOf(copies).map((name) => join(copies, name))) {
    const whole = entriesOf(folder).filter((name) => /^[0-9a-f]{64}$/.test(name))
    for (const name of whole) await rm(join(folder, name), { force: true })
  }
}

/** The projection cache has each session's title and first prompt, also while its row is off. */
async function forgetCached(ctx, persistence, id) {
  persistence.coldLogMemo?.delete(id)
  await plain(ctx, 'sessionProjectionCache')?.table?.delete(id)
  const records = join(dirname(persistence.root), 'storages', 'session_projcache', 'sessions')
  await rm(join(records, `${folderName(persistence, id)}.json`), { force: true })
}

function* textsIn(folder) {
  for (const log of logsIn(folder)) {
    try {
      yield* textsOf(log)
    } catch (error) {
      if (error.code !== 'ENOENT') throw error
    }
  }
}
