// Which run each agent's turn belongs to: the run whose work sent the message that starts it.

import { AsyncLocalStorage } from 'node:async_hooks'
import { authorOf, jobsOf } from './services.mjs'

const GOAL_SETTERS = new Set(['create', 'edit', 'resume'])

/** What we know of one live agent. */
class Member {
  /** The run of its current turn, or of its last one. */
  run
  /** The run of a root's latest prompt. */
  prompted
  /** While a run is open on a root: that run's id once it is known, and the notices held back. */
  hold
  /** By id: the notices that wait for a root's next turn. No cancel or close may drop them. */
  unheard = new Map()
  stopping = false
  hasOwnRoute = false
  /** The runs that started its work. A job that is not listed is from `run`. */
  jobRuns = new Map()
  childRuns = new Map()
  messageRuns = new Map()
  goalRun
  turn
  isTurnStarting = false

  constructor(agent, parent, run) {
    this.agent = agent
    this.parent = parent
    this.root = parent?.root ?? this
    this.run = run
  }
}

export class Turns {
  #ctx
  #defaults
  #isClients
  #members = new WeakMap()
  #toolCalls = new AsyncLocalStorage()

  /** `isClients(id)` tells a session that the client opened from the runtime's own subagents. */
  constructor(ctx, defaults, isClients) {
    this.#ctx = ctx
    this.#defaults = defaults
    this.#isClients = isClients

    ctx.on('agent/created', ({ agent }) => void this.of(agent), { prepend: true })
    ctx.on('agent/inbox/claimed', ({ agent, message, turn }) => {
      const member = this.of(agent)
      if (member.turn !== turn) Object.assign(member, { turn, isTurnStarting: true })
      // A turn's own message comes last, after any that merely waited for a turn.
      if (member.isTurnStarting) this.assign(member, member.messageRuns.get(message.id))
      member.messageRuns.delete(message.id)
    })
    ctx.on('session/event', (session, { type, data }) => {
      if (type !== 'user/message') return
      this.#members.get(ctx.agents.get(session.id))?.unheard.delete(data.id)
    })
    ctx.on('agent/inbox/discarded', ({ agent, message }) => {
      this.of(agent).messageRuns.delete(message.id)
    })
    ctx.on('goal/changed', ({ agent, change }) => {
      const member = this.of(agent)
      if (GOAL_SETTERS.has(change.operation)) member.goalRun = member.run
    })
    // A background workflow starts subagents long after the turn that called it.
    const track = (exec, next) => {
      if (!exec.agent) return next()
      const member = this.of(exec.agent)
      return this.#toolCalls.run({ member, run: member.run, tool: exec.name }, next)
    }
    ctx.on('tools/execute', track, { prepend: true })
  }

  of(agent) {
    return this.#members.get(agent) ?? this.#admit(agent)
  }

  runOf(agent) {
    return agent ? this.of(agent).run : this.#defaults
  }

  /** The `member` and `run` of the tool call that led to the code now running, if any did. */
  get cause() {
    return this.#toolCalls.getStore()
  }

  assign(member, run) {
    if (!run || run === member.run) return
    const { live } = jobsOf(this.#ctx, member.agent)
    member.jobRuns = new Map(live.map(({ id }) => [id, this.runOfJob(member, id)]))
    member.run = run
    member.parent?.childRuns.set(member.agent.id, run)
  }

  runOfJob(member, jobId) {
    return member.jobRuns.get(jobId) ?? member.run
  }

  /** A root and its live subagents, at any depth. */
  treeOf(root) {
    const members = this.#ctx.agents.list().map((agent) => this.of(agent))
    return members.filter((member) => member.root === root)
  }

  /** The ids of the runs that have work left in a root's tree. */
  liveRuns(root) {
    const tree = this.treeOf(root)
    const runs = tree.flatMap((member) => this.#workOf(member))
    for (const id of root.childRuns.keys()) if (!this.#ctx.agents.get(id)) root.childRuns.delete(id)
    return [...new Set(runs.filter(Boolean).map((run) => run.id))]
  }

  /** Deliver the notices that were held back: each as a turn, or quietly with the next turn. */
  endHold(root, { wake }) {
    const notices = root.hold?.notices ?? []
    root.hold = undefined
    for (const notice of notices) {
      root.unheard.set(notice.id, notice)
      root.agent[wake ? 'followup' : 'inject'](notice)
    }
  }

  #workOf(member) {
    const { agent } = member
    const runs = jobsOf(this.#ctx, agent).live.map(({ id }) => this.runOfJob(member, id))
    if (member.parent || agent.status === 'running') {
      runs.push(member.run, ...member.messageRuns.values())
    }
    const goal = member.goalRun && this.#ctx.get('goals').get(agent)
    if (goal?.phase === 'active' && goal.activation === 'armed') runs.push(member.goalRun)
    return runs
  }

  #admit(agent) {
    const parentId = this.#isClients(agent.id) ? undefined : agent.session.header.parentSession
    const parentAgent = parentId && this.#ctx.agents.get(parentId)
    const parent = parentAgent ? this.of(parentAgent) : undefined
    const run = parent && this.cause?.member === parent ? this.cause.run : parent?.run
    const member = new Member(agent, parent, run ?? this.#defaults)
    member.hasOwnRoute = Boolean(
      parent && (parent.hasOwnRoute || this.#setsRoute(this.cause?.tool)),
    )
    this.#members.set(agent, member)
    parent?.childRuns.set(agent.id, run)

    const send = agent.send.bind(agent)
    agent.send = (message, target, wakeup) => {
      const from = member.messageRuns.get(message.id) ?? this.#originOf(member, message)
      if (from) member.messageRuns.set(message.id, from)
      if (isHeld(member, message, from)) return void member.hold.notices.push(message)
      // A later run must not borrow an earlier one's permissions by steering its turn.
      const isOrder = wakeup && (parent || authorOf(message) === 'user')
      const needsOwnTurn = isOrder && from && from.id !== member.run.id
      send(message, needsOwnTurn ? 'next-turn' : target, wakeup)
    }
    if (!parent) keepUnheard(member, send)
    return member
  }

  /** Whether the user's configuration gives the subagents of this tool a model of their own. */
  #setsRoute(tool) {
    return [...this.#ctx.loader.entries()].some(({ options: { name, config } }) => {
      const isRow =
        name?.endsWith('/dsh-tool-subagent') && (config?.toolName ?? 'subagent') === tool
      return isRow && (config?.agentOptions || config?.modelSelectionSettings)
    })
  }

  #originOf(member, message) {
    const author = authorOf(message)
    if (author === 'user') return member.prompted
    if (author === 'goal') return member.goalRun
    if (author === 'tool-jobs') return this.runOfJob(member, jobOf(message))
    const senderId = message.source.senderSessionId
    const sender = senderId && this.#ctx.agents.get(senderId)
    return sender ? this.of(sender).run : member.childRuns.get(senderId)
  }
}

/** The inbox is stored with the session, but the runtime empties it at each cancel and close. */
function keepUnheard({ agent, unheard }, send) {
  for (const message of agent.inbox.nextStep) {
    if (authorOf(message) !== 'user') unheard.set(message.id, message)
  }
  const cancel = agent.cancel.bind(agent)
  agent.cancel = (cause, options) => {
    cancel(cause, options)
    if (options?.keepInbox) return
    for (const notice of unheard.values()) send(notice, 'next-step', false)
  }
}

/** During a run, the model's reply to news of an earlier run's work would become the answer. */
function isHeld({ hold }, message, run) {
  const author = authorOf(message)
  if (!hold || !run || run.id === hold.runId || author === 'user' || author === 'goal') return false
  // Before its prompt, a run may wait for subagents and workflows, and for the turn that they start.
  const isAwaited = author !== 'tool-jobs' || jobOf(message)?.startsWith('workflow-')
  return hold.runId !== undefined || !isAwaited
}

function jobOf({ content }) {
  return /^background job (\S+)/.exec(content[0].text)?.[1]
}
