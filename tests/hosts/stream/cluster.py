"""librdkafka's mock cluster, which speaks Kafka's protocol on loopback.

Python's client can start one, but not take a broker down or delete messages. So this calls the
functions of rdkafka_mock.h in the library that the client has loaded.
"""

import ctypes
import json
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import confluent_kafka as kafka

_LIBRARY = ctypes.CDLL(kafka.cimpl.__file__)
_PRODUCER, _ALL_BROKERS = 0, -1
# The protocol's numbers for some kinds of request.
PRODUCE, FETCH, LIST_OFFSETS, COMMIT = 0, 1, 2, 8
# A broker otherwise holds a fetch for half a second before it says that there is no more.
QUICK_FETCHES = {"fetch.wait.max.ms": 10}
QUICK_RETRIES = {"reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 200}


def _call(name, *arguments, gives=c_int):
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = gives
    return function(*arguments)


class Cluster:
    def __init__(self):
        error = ctypes.create_string_buffer(512)
        settings = c_void_p(_call("conf_new", gives=c_void_p))
        _call("conf_set", settings, b"log_level", b"0", error, c_size_t(512))
        self._owner = c_void_p(
            _call("new", _PRODUCER, settings, error, c_size_t(512), gives=c_void_p)
        )
        self._mock = c_void_p(_call("mock_cluster_new", self._owner, 1, gives=c_void_p))
        self.brokers = _call("mock_cluster_bootstraps", self._mock, gives=c_char_p).decode()
        _call("mock_set_controller_id", self._mock, 1, gives=None)
        self._client = {"bootstrap.servers": self.brokers, "log_level": 0}

    def create(self, topic, partitions):
        """Make a topic, and give its address."""
        assert _call("mock_topic_create", self._mock, topic.encode(), partitions, 1) == 0
        return f"kafka://{self.brokers}/{topic}"

    def delete(self, topic):
        assert _call("mock_topic_delete", self._mock, topic.encode()) == 0

    def elect(self, topic):
        """Begin a new leader epoch in partition 0."""
        assert _call("mock_partition_set_leader", self._mock, topic.encode(), 0, 1) == 0

    def producer(self):
        return kafka.Producer(self._client | {"enable.idempotence": True} | QUICK_RETRIES)

    def send(self, topic, values, partition=None):
        """Rows go as JSON, keyed by their order; bytes and None go as they are."""
        producer = kafka.Producer(self._client | {"batch.num.messages": 10})
        for value in values:
            key = value.get("order") if isinstance(value, dict) else None
            value = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(
                topic, value, key, **{} if partition is None else {"partition": partition}
            )
        assert producer.flush(60) == 0

    def received(self, topic, partitions):
        settings = {"group.id": "test", "enable.partition.eof": True} | QUICK_FETCHES
        consumer = kafka.Consumer(self._client | settings)
        consumer.assign([kafka.TopicPartition(topic, one, 0) for one in range(partitions)])
        messages = []
        while partitions:
            message = consumer.poll(60)
            partitions -= bool(message.error())
            messages += [] if message.error() else [message]
        consumer.close()
        return messages

    def committed(self, group, topic):
        consumer = kafka.Consumer(self._client | {"group.id": group})
        (place,) = consumer.committed([kafka.TopicPartition(topic, 0)], 60)
        consumer.close()
        return place.offset

    def commit(self, group, topic, offset):
        consumer = kafka.Consumer(self._client | {"group.id": group})
        consumer.commit(offsets=[kafka.TopicPartition(topic, 0, offset)], asynchronous=False)
        consumer.close()

    def delete_before(self, topic, offset):
        """As retention does, in partition 0."""
        arguments = topic.encode(), 0, c_int64(offset)
        assert _call("mock_partition_delete_records", self._mock, *arguments) == 0

    def refuse(self, topic, code):
        _call("mock_topic_set_error", self._mock, topic.encode(), code, gives=None)

    def refuse_next(self, request, *codes):
        errors = c_size_t(len(codes)), (c_int * len(codes))(*codes)
        _call("mock_push_request_errors_array", self._mock, request, *errors, gives=None)

    def delay(self, milliseconds):
        assert _call("mock_broker_set_rtt", self._mock, 1, milliseconds) == 0

    def go_down(self):
        assert _call("mock_broker_set_down", self._mock, _ALL_BROKERS) == 0

    def come_back(self):
        assert _call("mock_broker_set_up", self._mock, _ALL_BROKERS) == 0

    def close(self):
        _call("mock_cluster_destroy", self._mock, gives=None)
        _call("destroy", self._owner, gives=None)
