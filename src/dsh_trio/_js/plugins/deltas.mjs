// An adapter passes on a list or an object where text belongs, and the agent then throws in
// mid-reply. This lets such a reply run to its end and fail there, where the guard can explain it.

const FAILURE = {
  code: 'MALFORMED_RESPONSE',
  message: "The gateway sent a list or an object in place of text or of a tool call's arguments.",
}

export function refuseDeltasThatAreNotText(ctx) {
  ctx.on('llm/stream', (_, next) => onlyText(next()), { global: true })
}

async function* onlyText(chunks) {
  let isSpoilt = false
  for await (const chunk of chunks) {
    if ((chunk.text ?? chunk.argumentsDelta) instanceof Object) {
      isSpoilt = true
    } else if (isSpoilt && chunk.type === 'finish' && !chunk.reason.failure) {
      yield { type: 'finish', reason: { kind: 'error', failure: FAILURE } }
    } else {
      yield chunk
    }
  }
}
