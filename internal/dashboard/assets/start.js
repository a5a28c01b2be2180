// The demo serves a file of its own in place of this one.
import { start } from './app.js';

start();
