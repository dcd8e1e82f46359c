/* Point-to-point messages for each ordered pair of ranks: the report's `traffic`. */
SELECT rank AS sender, peer AS receiver, count(*) AS messages, sum(bytes) AS bytes
FROM messages
WHERE peer IS NOT NULL
GROUP BY rank, peer
ORDER BY rank, peer
