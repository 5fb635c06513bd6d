// A run from its beginning to its end: prompting, live text, steering, stopping and saving.

import { notFound, unsupported } from './errors.mjs'
import { admit } from './images.mjs'
import { BY_USER, drainOf, jobsOf } from './services.mjs'

const LIVE_CHUNKS = new Set(['text-delta', 'reasoning-delta', 'tool-call-delta'])
const OUTPUT_TOOL = 'submit_output'
const JOB_PATIENCE_MS = 60_000

export class Runs {
  #ctx
  #transport
  #sessions
  #turns
  #options
  #commands

  constructor(ctx, transport, { sessions, turns, options, commands }) {
    this.#ctx = ctx
    this.#transport = transport
    this.#sessions = sessions
    this.#turns = turns
    this.#options = options
    this.#commands = commands

    ctx.on('agent/assistant-stream', ({ agent, frame: { chunk } }) => {
      const { run, parent } = turns.of(agent)
      const wanted = run.deltas === 'tree' || (run.deltas === 'root' && !parent)
      if (!wanted || !LIVE_CHUNKS.has(chunk?.type)) return
      const event = { type: 'assistant/chunk', data: { chunk } }
      transport.notify('trio/event', { sessionId: agent.id, event })
    })
    // A stopped child or job wakes its parent, which would ask the model again.
    ctx.on('agent/status', ({ agent, status }) => {
      const member = turns.of(agent)
      if (status === 'running' && member.root.stopping) agent.cancel(BY_USER)
      // The run is likely to end now. Its own save then finds this one done, or fails as it did.
      if (status === 'idle' && member.hold) sessions.save(agent).catch(() => {})
    })
  }

  async begin(params) {
    const { agent, created } = await this.#sessions.open(params)
    const root = this.#turns.of(agent)
    if (!root.hold) this.#commands.beginRun(root)
    root.hold = { notices: root.hold?.notices ?? [] }
    const { config: used, tools } = agent.session.requestHeader() ?? {}
    // An earlier run's job may be having a turn, with that run's route and mode.
    const latest = root.prompted === root.run ? undefined : root.prompted
    const { provider = null, model = null } = latest?.route ?? used ?? {}
    const mode = latest?.permissionMode ?? this.#options.permissions.modeOf(agent.session)
    const outputTool = tools?.find(({ name }) => name === OUTPUT_TOOL)
    return { provider, model, mode, outputTool, created }
  }

  /** Make `run` the run of the prompt that is sent next. */
  async expectPrompt(sessionId, run) {
    const { agent } = await this.#sessions.open({ sessionId })
    const root = this.#turns.of(agent)
    root.prompted = run
    if (root.hold) root.hold.runId = run.id
  }

  async steer({ sessionId, contentBlocks }) {
    const { createUserMessage } = await this.#ctx.loader.import('@deepseek-ai/dsh-llm')
    const content = await admit(this.#ctx, contentBlocks)
    const agent = this.#opened(sessionId)
    agent.steer(createUserMessage({ content, source: { kind: 'user' } }))
    await this.#sessions.save(agent)
  }

  async flush({ sessionId }) {
    await this.#save(this.#turns.of(this.#opened(sessionId)))
  }

  /** Start a compaction. It is not awaited here, so that a cancel need not queue behind it. */
  async startCompaction(sessionId, run) {
    const compaction = this.#ctx.get('compaction')
    if (!compaction?.compactNow) throw unsupported('this runtime cannot compact a session')
    const agent = await this.#sessions.resume(sessionId)
    if (agent.status !== 'idle') throw new Error('a session cannot be compacted during a turn')
    this.#turns.assign(this.#turns.of(agent), run)
    const compact = async () => {
      const outcome = await compaction
        .compactNow(agent, new AbortController().signal)
        .then((result) => ({ compacted: result !== null }), failedCompaction)
      await this.#sessions.save(agent)
      return outcome
    }
    return { later: compact() }
  }

  async end({ sessionId, cancel, release, external = [], run }) {
    const agent = this.#sessions.get(sessionId)
    if (!agent) return { live: [] }
    const root = this.#turns.of(agent)
    const runId = run ?? root.hold?.runId
    if (root.prompted && root.prompted.id === runId) root.prompted.deltas = 'none'
    try {
      if (cancel || release) await this.#stop(root, runId, external)
      if (release) await this.#commands.kill(root)
      await this.#save(root)
    } finally {
      if (root.hold) this.#announceFinished(agent, cancel)
      root.stopping = Boolean(release)
      this.#turns.endHold(root, { wake: !cancel && !release })
      if (release) await this.#sessions.close(sessionId)
    }
    return { live: release ? [] : this.#turns.liveRuns(root) }
  }

  async evict({ sessionId }) {
    const agent = this.#sessions.get(sessionId)
    if (!agent) return { released: true }
    const root = this.#turns.of(agent)
    await this.#save(root)
    if (root.hold || this.#turns.liveRuns(root).length || this.#commands.areRunning(root)) {
      return { released: false }
    }
    await this.#sessions.close(sessionId)
    return { released: true }
  }

  #opened(sessionId) {
    const agent = this.#sessions.get(sessionId)
    if (!agent) throw notFound(sessionId)
    return agent
  }

  async #save(root) {
    const children = this.#turns.treeOf(root).filter((member) => member !== root)
    // A subagent may be closing, and is then saved by that.
    await Promise.allSettled(children.map(({ agent }) => this.#sessions.save(agent)))
    await this.#sessions.save(root.agent)
  }

  /** The server announces a session with a `parent` as a subagent, but never its end. */
  #announceFinished({ id, session }, cancelled) {
    const parentSessionId = session.header.parentSession
    if (!parentSessionId) return
    const [status, stopReason] = cancelled ? ['error', 'aborted'] : ['ok', 'completed']
    const last = session.deriveMessages().findLast(({ role }) => role === 'assistant')
    const params = { parentSessionId, childSessionId: id, status, stopReason }
    this.#transport.notify('subagent.finished', { ...params, lastAssistantMessage: last?.content })
  }

  async #stop(root, runId, external) {
    const { agent } = root
    root.stopping = true
    agent.cancel(BY_USER)
    this.#ctx.get('goals')?.disarm(agent)
    // A tool that is being aborted may still start a child or a job, so look again afterwards.
    await Promise.all([this.#stopDependents(root, runId, external), agent.whenIdle()])
    await this.#stopDependents(root, runId, [])
    if (runId !== undefined) await this.#commands.kill(root, runId)
    agent.cancel(BY_USER)
    await agent.whenIdle()
  }

  #stopDependents(root, runId, external) {
    const { agent } = root
    const { jobs, caller, live } = jobsOf(this.#ctx, agent)
    // All subagents are stopped, and a workflow would only start new ones.
    const ends = (job) => job.kind === 'workflow' || this.#turns.runOfJob(root, job.id).id === runId
    const stopping = live.filter(ends).map((job) => {
      const settled = jobs.wait(job.id, JOB_PATIENCE_MS, caller)
      jobs.kill(job.id, caller, 'the run was cancelled')
      return settled
    })
    const children = this.#turns.treeOf(root).filter(({ parent }) => parent === root)
    const ids = [...external, ...children.map((child) => child.agent.id)]
    const subagents = this.#ctx.get('subagents')
    if (ids.length) stopping.push(drainOf(subagents)?.call(subagents, agent, ids))
    return Promise.allSettled(stopping)
  }
}

/** The runtime words every failed summary alike, and keeps the real cause inside. */
function failedCompaction(error) {
  const { code = 'UNKNOWN', message } = error.cause?.message ? error.cause : error
  if (message.startsWith('summary is not smaller')) return { compacted: false }
  return { compacted: false, failure: { code: String(code), message } }
}
