// `node all.js` runs every scenario, and `node --test-name-pattern=WORDS all.js` some.

import "./scenarios/forms.js";
import "./scenarios/untouched.js";
import "./scenarios/previews.js";
import "./scenarios/truth.js";
import "./scenarios/messages.js";
import "./scenarios/jobs.js";
import "./scenarios/transforming.js";
import "./scenarios/mirrors.js";
import "./scenarios/plugins.js";
import "./scenarios/revisions.js";
import "./scenarios/access.js";
import "./scenarios/looks.js";
