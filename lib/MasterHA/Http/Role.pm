package MasterHA::Http::Role;
use v5.26;
use warnings;
use experimental 'signatures';
use re '/a';

use Exporter 'import';
use Socket qw(AF_INET6 inet_pton);

our @EXPORT_OK = qw(check_role server_asked_for);

# A load balancer's question: may this server have traffic? Whenever we are not sure, it may not.

# From HOST, HOST:PORT or [IPV6]:PORT in the path, or else from HAProxy's header. Returns { host, port } or undef.
sub server_asked_for ( $path, $haproxy_state ) {
    if ( defined $path ) {
        my ( $host, $port ) = $path =~ /\A(?|\[(.+)\]|([^:]+))(?::(\d+))?\z/;
        return { host => $host // $path, port => $port };
    }
    my %state = ( $haproxy_state // q{} ) =~ /(?:\A|; )(address|port)=([^;]+)/g;
    return undef if !defined $state{address} || ( $state{port} // q{} ) !~ /\A\d+\z/;
    return { host => $state{address}, port => $state{port} || undef };
}

# Returns the HTTP status and the reason.
sub check_role ( $status, $role, $asked, $max_lag = undef ) {
    my $no = $role eq 'master' ? 'not the master' : 'not a usable replica';
    return 503, "$no: the manager's view cannot be read" if $status->{status} eq 'UNREADABLE';
    return 503, "$no: no manager is running"             if !$status->{is_running};
    return 503, "$no: the manager's view is stale"       if $status->{is_stale};
    return 503, "$no: the manager has not looked yet"    if !@{ $status->{servers} };

    my ( $server, $namesake ) = grep { _is( $_, $asked ) } @{ $status->{servers} };
    return 404, "$no: the config has no such server"                   if !$server;
    return 400, "$no: that host has several servers, so give the port" if $namesake;

    my $why = $role eq 'master' ? _why_no_master( $status, $server ) : _why_no_replica( $status, $server, $max_lag );
    return defined $why ? ( 503, "$no: $why" ) : ( 200, $role );
}

sub _why_no_master ( $status, $server ) {
    my $writer = $status->{writer} // return 'no server is known to take writes';
    return $writer eq $server->{name} ? undef : "$writer is";
}

sub _why_no_replica ( $status, $server, $max_lag ) {
    return 'it is the master'           if grep { $server->{name} eq ( $_ // q{} ) } @$status{qw(master writer)};
    return 'it does not answer'         if $server->{state} ne 'alive';
    return 'it is outside the topology' if $server->{role} ne 'replica';
    return 'it is not replicating'      if !$server->{is_receiving} || !$server->{is_applying};
    return undef                        if !defined $max_lag;
    return 'its lag is unknown'         if !defined $server->{lag};
    return $server->{lag} > $max_lag ? "it is $server->{lag} s behind" : undef;
}

sub _is ( $server, $asked ) {
    return !!0 if defined $asked->{port} && $asked->{port} != $server->{port};
    return scalar grep { defined && _spelling($_) eq _spelling( $asked->{host} ) } @$server{qw(hostname ip)};
}

sub _spelling ($host) {
    return $host =~ /\A[\da-f:.]+\z/i && inet_pton( AF_INET6, $host ) || lc $host;
}

1;
