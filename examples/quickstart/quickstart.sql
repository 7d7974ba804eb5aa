DROP TABLE IF EXISTS quickstart_events;

CREATE EXTERNAL TABLE quickstart_events (id BIGINT, kind STRING, amount DECIMAL(8,2))
PARTITIONED BY (day DATE) STORED AS JSON LOCATION 'examples/quickstart/events'
TBLPROPERTIES ('metadata.cache.mode' = 'manual');

ALTER TABLE quickstart_events REFRESH METADATA;

SELECT day, count(*) AS events, sum(amount) AS amount FROM quickstart_events GROUP BY day ORDER BY day;
