// Package conformance checks a real three-node cluster against the MQTT
// specifications, through its sockets alone. It has only tests.
//
// A test's name says what it holds the broker to:
//
//	TestMQTT_3_1_2_4   the normative statement [MQTT-3.1.2-4] of MQTT 5.0
//	TestSection_3_1_4  section 3.1.4 of MQTT 5.0, where no statement is numbered
//	TestChoice         what BraidMQ promises where MQTT leaves it open
//	TestHabit          what real clients do
//	TestAccess         who is admitted, and to which topics
//	TestLimit          what an operator's limit refuses
//
// MQTT 3.1.1 numbers the same rules differently, and MQTT 3.1 not at all. A test
// runs in each version that has its rule, and twice in each: with all clients on
// one node, and with each connection on another node than the one before. Tests of
// load leave out versions that would add nothing. Those of access and limits have
// nodes of their own.
//
// To show that something is not delivered, a test publishes a later marker and
// expects that next. To let time pass, it waits for a timer of the cluster.
//
// Package codec has the full list of packets to refuse, and package clustertest
// has the rules that need a node to die. The helpers start at fixture_test.go.
package conformance
