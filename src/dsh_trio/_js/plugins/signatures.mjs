// Gemini signs its tool calls in `extra_content`, and refuses their results unless it gets that
// back. The runtime's adapter drops it. It is needed only within a turn, so memory will do.

import { eventOn, watchLines } from './lines.mjs'

/** `fetch`, which gives each server back what it added to the calls of `currentSession()`. */
export function returningSignatures(fetch, currentSession) {
  const bySession = new WeakMap()
  return async (input, init) => {
    const isChat = String(input).endsWith('/chat/completions') && typeof init?.body === 'string'
    const session = isChat && currentSession()
    if (!session) return fetch(input, init)
    if (!bySession.has(session)) bySession.set(session, new Map())
    const extras = bySession.get(session)
    const keyOf = (id) => `${input} ${id}`
    const body = extras.size ? signed(init.body, (id) => extras.get(keyOf(id))) : init.body
    const response = await fetch(input, { ...init, body })
    if (response.status !== 200 || !response.body) return response
    return watchLines(response, (line) => {
      const calls =
        line.includes('"extra_content"') && eventOn(line)?.choices?.[0]?.delta?.tool_calls
      for (const call of Array.isArray(calls) ? calls : []) {
        if (call?.id && call.extra_content) extras.set(keyOf(call.id), call.extra_content)
      }
    }).watched
  }
}

function signed(body, extraOf) {
  const request = JSON.parse(body)
  for (const call of request.messages.flatMap((message) => message.tool_calls ?? [])) {
    call.extra_content ??= extraOf(call.id)
  }
  return JSON.stringify(request)
}
