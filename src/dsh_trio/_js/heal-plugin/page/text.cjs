// Wording that several parts of the page share.

/** The healer's English `text`, unless the page's language has its own for `key`. */
function translate(t, key, text, values) {
  const own = t(key, values)
  return own === key ? text : own
}

const noteText = (t, { code, text, values }) => translate(t, `note.${code}`, text, values)

function refusalText(t, { refused, note, cause }) {
  const values = { cause: note ? noteText(t, note) : cause, number: note?.number }
  return t('saveFailed', { cause: t(`refused.${refused}`, values) })
}

function ruleText(t, { provider, models, enabled, trust }) {
  const repairs = enabled ? t(`trust.${trust}`) : t('disabled')
  return t('ruleSummary', { provider, models: models.join(', '), repairs })
}

const riskTone = (trust) => (trust === 'stop-reason' ? 'muted' : 'warning')

const timeText = (time) => new Date(time).toLocaleString(document.documentElement.lang || undefined)

module.exports = { noteText, refusalText, riskTone, ruleText, timeText, translate }
