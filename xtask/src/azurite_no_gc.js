// Every ten minutes Azurite collects its garbage, and after our tests that stops it answering for
// longer than a request may take. It has no flag for that, so this is loaded before it starts.
const { dirname, join } = require("path");
const dir = dirname(require("fs").realpathSync(process.argv[1]));
require(join(dir, "utils/constants.js")).DEFAULT_GC_INTERVAL_MS = 24 * 60 * 60 * 1000;
