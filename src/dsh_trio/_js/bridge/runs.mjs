// What a run needs around its prompt: its tools, live text, steering, stopping and saving.

const LIVE_CHUNKS = new Set(['text-delta', 'reasoning-delta', 'tool-call-delta'])
const JOB_PATIENCE_MS = 60_000
// Frozen, or fetch would add a stack to it, with which older runtimes cannot store the turn's end.
const BY_USER = Object.freeze({ kind: 'user' })

export class Runs {
  #ctx
  #server
  #calls
  /** By root agent: its tools, whose deltas are wanted, its older jobs, whether it is stopping. */
  #trees = new WeakMap()

  constructor(ctx, server, calls) {
    this.#ctx = ctx
    this.#server = server
    this.#calls = calls

    ctx.on('agent/assistant-stream', ({ agent, frame: { chunk } }) => {
      const deltas = this.#treeOf(agent)?.deltas
      const wanted = deltas === 'tree' || (deltas === 'root' && this.#trees.has(agent))
      if (!wanted || !LIVE_CHUNKS.has(chunk?.type)) return
      const event = { type: 'assistant/chunk', data: { chunk } }
      server.transport.notify('trio/event', { sessionId: agent.id, event })
    })
    ctx.on('agent/created', ({ agent }) => {
      const tree = this.#treeOf(agent)
      if (!tree) return
      const inherited = tree.tools.filter((tool) => !tool.rootOnly)
      calls.register(agent.ctx, inherited)
      this.#inheritSandboxMode(agent)
    })
    // A stopped child or job wakes its parent, which would ask the model again.
    ctx.on('agent/status', ({ agent, status }) => {
      if (status === 'running' && this.#treeOf(agent)?.stopping) agent.cancel(BY_USER)
    })
  }

  /** Create the session unless it is open, in the workspace `cwd` if one is given. */
  async create({ sessionId, cwd }) {
    const server = this.#server
    // The server reads its own `cwd` for a new session, before its first await.
    const usual = server.cwd
    server.cwd = cwd ?? usual
    const opening = server.getOrCreateSession(sessionId)
    server.cwd = usual
    const workspace = (await opening).handle.agent.session.header.cwd
    if (cwd && cwd !== workspace) {
      throw new Error(`session "${sessionId}" has the workspace ${workspace}, not ${cwd}`)
    }
  }

  async begin({ sessionId, tools, deltas, cwd }) {
    await this.create({ sessionId, cwd })
    const { agent } = this.#server.sessions.get(sessionId).handle
    const tree = this.#rootTree(agent)
    if (JSON.stringify(tools) !== JSON.stringify(tree.tools)) {
      await tree.unregister?.()
      tree.tools = []
      tree.unregister = this.#calls.register(agent.ctx, tools)
      tree.tools = tools
    }
    tree.deltas = deltas
    tree.olderJobs = new Set(this.#liveJobs(agent).map((job) => job.id))
    tree.heldNotices ??= []
  }

  async steer({ sessionId, contentBlocks }) {
    const { createUserMessage } = await this.#ctx.loader.import('@deepseek-ai/dsh-llm')
    const content = await Promise.all(contentBlocks.map((block) => this.#admit(block)))
    const { agent } = this.#server.sessions.get(sessionId).handle
    agent.steer(createUserMessage({ content, source: { kind: 'user' } }))
  }

  async flush({ sessionId }) {
    await this.#ctx.sessions.flush(this.#server.sessions.get(sessionId).handle.agent.session)
  }

  async end({ sessionId, cancel, release, external }) {
    const handle = this.#server.sessions.get(sessionId)?.handle
    if (!handle) return
    const { agent } = handle
    const tree = this.#rootTree(agent)
    tree.deltas = 'none'
    try {
      if (cancel || release) await this.#stop(agent, tree, external)
      await this.flush({ sessionId })
    } finally {
      if (release) {
        this.#server.sessions.delete(sessionId)
        await handle.dispose()
      }
      tree.stopping = false
      const notices = tree.heldNotices ?? []
      tree.heldNotices = undefined
      if (!release) for (const notice of notices) agent[cancel ? 'inject' : 'followup'](notice)
    }
  }

  #rootTree(agent) {
    if (!this.#trees.has(agent)) {
      const tree = { tools: [] }
      this.#trees.set(agent, tree)
      // During a run, the model's reply to news of an earlier run's job would become the answer.
      const send = agent.send
      agent.send = (message, ...rest) => {
        if (tree.heldNotices && tree.olderJobs.has(jobOf(message))) tree.heldNotices.push(message)
        else send.call(agent, message, ...rest)
      }
    }
    return this.#trees.get(agent)
  }

  async #stop(agent, tree, external) {
    tree.stopping = true
    agent.cancel(BY_USER)
    this.#ctx.get('goals')?.disarm(agent)
    // A tool that is being aborted may still start a child or a job, so look again afterwards.
    await Promise.all([this.#stopDependents(agent, tree, external), agent.whenIdle()])
    await this.#stopDependents(agent, tree, [])
    agent.cancel(BY_USER)
    await agent.whenIdle()
  }

  #stopDependents(agent, tree, external) {
    const { jobs, caller } = this.#jobsOf(agent)
    const started = this.#liveJobs(agent).filter((job) => !tree.olderJobs?.has(job.id))
    const stopping = started.map((job) => {
      const settled = jobs.wait(job.id, JOB_PATIENCE_MS, caller)
      jobs.kill(job.id, caller, 'the run was cancelled')
      return settled
    })
    const children = this.#ctx.agents.list().filter((other) => parentIdOf(other) === agent.id)
    const ids = [...external, ...children.map((child) => child.id)]
    const subagents = this.#ctx.get('subagents')
    const drain = subagents?.drainChildren ?? subagents?.drainContinuableChildren
    if (ids.length) stopping.push(drain?.call(subagents, agent, ids))
    return Promise.allSettled(stopping)
  }

  /** A subagent that is woken from storage would keep the mode of an earlier runtime. */
  #inheritSandboxMode({ session }) {
    const policy = this.#ctx.get('sandboxPolicy')
    const parent = this.#ctx.sessions.get(session.header.parentSession)
    const mode = policy?.resolve({ session: parent }).mode
    const own = policy?.resolve({ session }).mode
    if (own !== mode && own !== 'read-only') {
      session.append('sandbox/mode', { mode, source: 'delegation' })
    }
  }

  #jobsOf(agent) {
    const jobs = this.#ctx.get('jobs')
    // Before 0.2 a job's caller is the agent itself.
    return { jobs, caller: jobs?.onJobDone ? agent : agent.id }
  }

  #liveJobs(agent) {
    const { jobs, caller } = this.#jobsOf(agent)
    const isOwn = (job) => (job.owner ?? job.ownerSession) === agent.id
    return (jobs?.list(caller) ?? []).filter((job) => isOwn(job) && job.finishedAt === undefined)
  }

  #treeOf(agent) {
    while (agent && !this.#trees.has(agent)) agent = this.#ctx.agents.get(parentIdOf(agent))
    return agent && this.#trees.get(agent)
  }

  async #admit(block) {
    if (block.type !== 'image') return block
    const { admitEncodedImages } = await this.#ctx.loader.import('@deepseek-ai/dsh-attachment')
    const image = { data: block.data, mediaType: block.mimeType }
    const [attachment] = await admitEncodedImages(this.#ctx.get('attachments'), [image])
    return { type: 'image', attachment }
  }
}

function jobOf({ source, content }) {
  const isNotice = (source.plugin ?? source.kind) === 'tool-jobs'
  return isNotice ? /^background job (\S+)/.exec(content[0].text)?.[1] : undefined
}

function parentIdOf(agent) {
  return agent.session.header.parentSession
}
