// The script that index.html loads. braidmq demo replaces this file with one that adds its panel.
import { start } from './app.js';

start();
