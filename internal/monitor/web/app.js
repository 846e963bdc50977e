import { startCluster } from "./cluster.js";
import { startExplorer } from "./explorer.js";
import { startOverview } from "./overview.js";

startOverview();
startCluster();
startExplorer();
