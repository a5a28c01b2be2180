package weborigin

import "testing"

func TestAllows(t *testing.T) {
	var (
		public = Policy{}
		local  = Policy{LocalOnly: true}
		apps   = Policy{Listed: []string{"file://", "Capacitor://", "null"}}
		listed = Policy{LocalOnly: true, Listed: []string{"https://App.example:443/", "http://lab.example:3000"}}
	)
	for _, c := range []struct {
		policy       Policy
		origin, host string
		want         bool
	}{
		{local, "", "broker.example:8083", true},
		{public, "https://broker.example:8083", "broker.example:8083", true},
		{public, "ws://Broker.example", "broker.example:8083", true},
		{public, "http://[fd00::1]", "[fd00::1]:8083", true},
		{local, "http://::1:8083", "::1:8083", true}, // from a client that forgets the brackets
		{local, "http://localhost:3000", "localhost:8083", true},
		{local, "http://localhost:3000", "127.0.0.1:8083", true},
		{local, "http://app.localhost", "[::1]:8083", true},
		{local, "http://10.0.0.5:3000", "10.0.0.5:8083", true},
		{listed, "https://app.example", "127.0.0.1:8083", true},
		{listed, "http://lab.example:3000", "127.0.0.1:8083", true},
		{listed, "http://localhost:3000", "127.0.0.1:8083", true},
		{Policy{Listed: []string{"*"}}, "null", "127.0.0.1:8083", true},
		{apps, "file://", "broker.example", true},
		{apps, "file:///android_asset/www", "broker.example", true},
		{apps, "capacitor://localhost", "broker.example", true},
		{apps, "null", "broker.example", true},

		{apps, "ionic://localhost", "broker.example", false},
		{apps, "https://file", "broker.example", false},
		{Policy{Listed: []string{"file://"}}, "null", "broker.example", false},
		{local, "https://other.example", "127.0.0.1:8083", false},
		{local, "http://other.example:8083", "other.example:8083", false}, // its name points at 127.0.0.1
		{local, "http://localhost.other.example", "localhost:8083", false},
		{public, "http://localhost:3000", "broker.example:8083", false},
		{public, "null", "null", false},
		{public, "file://", "127.0.0.1:8083", false},
		{listed, "http://app.example", "127.0.0.1:8083", false},
		{listed, "http://lab.example:3001", "127.0.0.1:8083", false},
	} {
		if got := c.policy.Allows(c.origin, c.host); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestCheck(t *testing.T) {
	for origin, want := range map[string]bool{
		"*": true, "https://app.example": true, "HTTP://app.example:3000/": true, "http://[::1]:3000": true, "capacitor://localhost": true,
		"null": true, "file://": true, "file:///": true, "capacitor://": true, "HTTP://": false, "://": false, "file": false,
		"": false, "app.example": false, "localhost:3000": false, "https://": false, "https://*.example": false,
		"https://app.example/dashboard": false, "https://app.example?a": false, "https://me@app.example": false,
	} {
		if err := Check(origin); (err == nil) != want {
			t.Errorf("%q: got %v", origin, err)
		}
	}
}
