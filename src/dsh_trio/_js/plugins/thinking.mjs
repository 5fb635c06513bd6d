// Anthropic wants a thinking budget of at least 1,024 tokens, and below `max_tokens`. The runtime's
// client breaks both rules when the output limit is low, as it is in a nearly full window.

const LEAST_BUDGET = 1024
const LEAST_ANSWER = 256
// Spares nearly every request the parse.
const SMALL_BUDGET = /"budget_tokens":(\d{1,3}|10[0-2]\d)\b/

/** The body with a budget that servers accept, or with thinking off if there is no room for one. */
export function withValidThinking(body) {
  if (!SMALL_BUDGET.test(body)) return body
  const request = JSON.parse(body)
  const { thinking, max_tokens: limit } = request
  if (!(thinking?.budget_tokens <= LEAST_BUDGET)) return body
  const fits = limit >= LEAST_BUDGET + LEAST_ANSWER
  request.thinking = fits ? { ...thinking, budget_tokens: LEAST_BUDGET } : { type: 'disabled' }
  return JSON.stringify(request)
}
