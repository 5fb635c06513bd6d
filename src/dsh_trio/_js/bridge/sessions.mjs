// Stored sessions, through the runtime's own persistence service.

const PAGE_CHARACTERS = 32 << 20

export async function resume(ctx, server, { sessionId }) {
  if (server.sessions.has(sessionId)) return
  if (!ctx.get('sessionPersistence')) throw new Error(`session "${sessionId}" not found`)
  if (server.resume) {
    await server.resume({ sessionId })
  } else {
    const { provider, model, reasoningEffort, maxTokens } = server
    const route = Object.entries({ provider, model, reasoningEffort, maxTokens })
    const agentOptions = Object.fromEntries(route.filter(([, value]) => value !== undefined))
    const handle = await server.ctx.agents.resume({ resumeSessionId: sessionId, agentOptions })
    server.sessions.set(sessionId, { handle })
  }
  const { agent } = server.sessions.get(sessionId).handle
  // A prompt left queued by a crash has had its error, and must not run ahead of the next one.
  agent.cancel({ kind: 'user' })
  // The stored permission mode would win over this runtime's. Unasked, it is never widened.
  const presets = ctx.get('permissionPresets')
  if (process.env.DSH_PERMISSION_MODE || presets?.current(agent.session) !== 'read-only') {
    presets?.set(agent.session, presets.defaultPreset)
  }
}

export async function list(ctx) {
  return (await storage(ctx).list()).map((entry) => {
    const { id, createdAt, cwd, parentSession } = entry.header ?? entry
    return { id, createdAt: createdAt / 1000, cwd, parentId: parentSession }
  })
}

export async function history(ctx, { sessionId, offset }) {
  const live = ctx.sessions.get(sessionId)
  if (live) await ctx.sessions.flush(live)
  const events = await storedEvents(storage(ctx), sessionId)
  let end = offset
  for (let size = 0; end < events.length; end++) {
    size += JSON.stringify(events[end]).length
    if (size > PAGE_CHARACTERS && end > offset) break
  }
  return { events: events.slice(offset, end), more: end < events.length }
}

async function storedEvents(persistence, sessionId) {
  if (!persistence.open) return (await persistence.inspect(sessionId)).events
  const handle = await persistence.open(sessionId, 'read')
  try {
    return (await handle.read()).events
  } finally {
    await handle.close()
  }
}

function storage(ctx) {
  const persistence = ctx.get('sessionPersistence')
  if (!persistence) throw new Error('this runtime is configured to store no sessions')
  return persistence
}
