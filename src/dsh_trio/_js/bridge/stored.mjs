// Lists, reads and forks stored sessions.

import { invalid, unsupported } from './errors.mjs'
import { folders, headerOf, isFiles, titleOf } from './logs.mjs'
import { BY_USER, plain } from './services.mjs'

const PAGE_CHARACTERS = 32 << 20

export async function list(ctx) {
  const headers = isFiles(storage(ctx)) ? await summaries(ctx) : await storage(ctx).list()
  return headers.map((entry) => {
    const { id, createdAt, cwd, parentSession, title } = entry.header ?? entry
    return { id, createdAt: createdAt / 1000, cwd, parentId: parentSession, title }
  })
}

async function summaries(ctx) {
  const byId = new Map()
  for await (const folder of folders(storage(ctx))) {
    const header = headerOf(folder)
    if (header) byId.set(header.id, { ...header, title: titleOf(folder) })
  }
  return [...byId.values()]
}

export async function history(ctx, { sessionId, offset }) {
  const { events } = await read(ctx, sessionId)
  let end = offset
  for (let size = 0; end < events.length; end++) {
    size += JSON.stringify(events[end]).length
    if (size > PAGE_CHARACTERS && end > offset) break
  }
  return { events: events.slice(offset, end), more: end < events.length }
}

export async function fork(ctx, sessions, permissions, { sessionId, newId, before }) {
  const { header, events } = await read(ctx, sessionId)
  const { interruptedTurnClosers } = await ctx.loader.import('@deepseek-ai/dsh-session')
  const kept = before == null ? events : events.slice(0, cutBefore(events, before))
  const seed = [...kept, ...interruptedTurnClosers(kept)]
  // It names no parent, which would make it a subagent, to be deleted with its origin.
  const lineage = storage(ctx).open
    ? { meta: { cwd: header.cwd, isSeeded: true }, inheritedEventCount: seed.length }
    : { meta: { cwd: header.cwd, seedLength: seed.length } }

  const exists = invalid(`session "${newId}" already exists`)
  if (sessions.get(newId)) throw exists
  const agent = await sessions.create(newId, { seed, ...lineage }).catch((error) => {
    throw error.message.endsWith('already exists') ? exists : error
  })
  try {
    // What was queued is the origin's to answer.
    agent.cancel(BY_USER)
    // Going back in a read-only session must not widen it.
    const mode = events.findLast(({ type }) => type === 'sandbox/mode')?.data.mode
    if (mode === 'read-only') permissions.set(agent.session, mode)
    await sessions.save(agent)
  } finally {
    await sessions.close(newId)
  }
}

/** How many events precede a user message. If it opens its turn, the turn goes with it. */
function cutBefore(events, seq) {
  if (events[seq]?.type !== 'user/message') throw invalid(`there is no user message at seq ${seq}`)
  const isMark = ({ type }) => ['turn/start', 'turn/end', 'user/message'].includes(type)
  const previous = events.slice(0, seq).findLastIndex(isMark)
  let cut = events[previous]?.type === 'turn/start' ? previous : seq
  // A compaction's summary is a user message too, and half of a compaction is of no use.
  if (events[seq].surfaceOp !== 'append') {
    const start = events.slice(0, cut).findLastIndex(({ type }) => type === 'compaction/start')
    if (start > previous) cut = start
  }
  while (events[cut - 1]?.data.inserted?.length) cut--
  return cut
}

async function read(ctx, sessionId) {
  const persistence = storage(ctx)
  const live = ctx.sessions.get(sessionId)
  if (live) await ctx.sessions.flush(live)
  if (!persistence.open) {
    const { meta, events } = await persistence.inspect(sessionId)
    return { header: meta, events }
  }
  const handle = await persistence.open(sessionId, 'read')
  try {
    return { header: handle.header, events: (await handle.read()).events }
  } finally {
    await handle.close()
  }
}

export function storage(ctx) {
  const persistence = plain(ctx, 'sessionPersistence')
  if (!persistence) throw unsupported('this runtime is configured to store no sessions')
  return persistence
}
