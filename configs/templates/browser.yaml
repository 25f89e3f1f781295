# The default template, with Chromium. In a session:
#   chromium --headless --screenshot=page.png https://example.com
#
#   berth template build browser
from: default
packages:
  apt: [chromium, chromium-sandbox, fonts-liberation, fonts-noto-color-emoji]
steps:
  - chromium --version
env:
  # Where Puppeteer and test runners look for a browser.
  CHROME_BIN: /usr/bin/chromium
  PUPPETEER_EXECUTABLE_PATH: /usr/bin/chromium
  PUPPETEER_SKIP_DOWNLOAD: "true"
