printf '#!/bin/sh\n' > fetch; chmod +x fetch
