# Rules as the page of 0.1.0 saves them. profile.tar.gz holds what its `plugin add` wrote.
- id: missing-stop-heal
  name: dsh-trio-heal
  config:
    rules:
      - provider: deepseek-official
        models:
          - deepseek-*
          - Llama 3 8B
        enabled: true
        trust: closed
      - provider: my-gateway
        models: []
        enabled: false
        trust: open-text
