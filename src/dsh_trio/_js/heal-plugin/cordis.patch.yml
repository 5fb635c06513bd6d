- insert:
    - id: missing-stop-heal
      name: dsh-trio-heal
    - id: dsh-trio-repair-web-ui
      name: dsh-trio-heal/repair-web-ui

# The 0.2.1rc2 wheel lacks this row's library, which costs a stack trace at every start.
- id: office-to-pdf
  disabled: !!js |
    (() => {
      const { createRequire } = process.getBuiltinModule('node:module')
      const from = (file, name) => createRequire(file).resolve(name)
      const library = '@deepseek-ai/libreoffice-kit'
      try {
        from(from(ctx.get('profileContext').installAnchor, '@deepseek-ai/dsh-office-to-pdf'), library)
        return false
      } catch (error) {
        return error.message.startsWith(`Cannot find module '${library}'`)
      }
    })()
