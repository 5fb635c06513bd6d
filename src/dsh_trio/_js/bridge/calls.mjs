// Questions that are asked in the runtime and answered in Python, for the run that they belong to.

export class Calls {
  #transport
  #turns
  #lastToken = 0

  constructor(ctx, transport, turns) {
    this.#transport = transport
    this.#turns = turns
    this.#forwardApprovals(ctx)
    this.#forwardGate(ctx)
  }

  isHooked(kind, agent) {
    return this.#turns.runOf(agent).hooks.includes(kind)
  }

  async ask(kind, { agent, callId, name, arguments: values, signal }, details) {
    const token = ++this.#lastToken
    const run = this.#turns.runOf(agent).id
    const call = { run, kind, token, sessionId: agent?.id ?? '', callId: callId ?? '', name }
    // As text, so that neither depth nor a lone surrogate can cost the whole frame.
    call.arguments = JSON.stringify(values ?? {})
    try {
      return await this.#transport.request('trio/call', { ...call, ...details }, signal)
    } catch (error) {
      this.#transport.notify('trio/abort', { token })
      throw error
    }
  }

  #forwardGate(ctx) {
    // First in line, so that no other listener can allow a call without asking.
    const gate = async (exec, next) => {
      if (!this.isHooked('before_tool', exec.agent)) return next()
      const { ok, text } = await this.ask('before_tool', exec)
      return ok ? next() : { kind: 'deny', reason: text ?? 'the call was refused' }
    }
    ctx.on('tools/pre-execute', gate, { prepend: true })
  }

  #forwardApprovals(ctx) {
    // An approval names its call but does not carry the arguments.
    const argumentsByCall = new WeakMap()
    const remember = ({ agent, callId, arguments: values }, next) => {
      if (agent && this.isHooked('approve', agent)) {
        if (!argumentsByCall.has(agent)) argumentsByCall.set(agent, new Map())
        argumentsByCall.get(agent).set(callId, values)
      }
      return next()
    }
    ctx.on('tools/pre-execute', remember, { prepend: true })
    ctx.on('tools/result', ({ agent, callId }) => void argumentsByCall.get(agent)?.delete(callId))
    ctx.on('approval/request', async ({ agent, toolName: name, callId, reason, signal }, next) => {
      if (!this.isHooked('approve', agent)) return next()
      const call = {
        agent,
        callId,
        name,
        arguments: argumentsByCall.get(agent)?.get(callId),
        signal,
      }
      const { ok } = await this.ask('approve', call, { reason })
      return ok ? 'allowed-once' : 'rejected'
    })
  }
}
