package MasterHA::Node::Lease::Requests;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use List::Util             qw(first);
use MasterHA::Node::Clock  qw(now wait_until);
use MasterHA::Node::Detach qw(detach);
use MasterHA::Node::Lease::Holder;
use MasterHA::Node::Lease::Socket qw(connect_to listen_as receive_message send_message);
use MasterHA::Node::Lease::Voters;
use MasterHA::Node::Probe::Knock    ();
use MasterHA::Node::Probe::Resolver qw(resolve);
use MasterHA::Node::Process         qw(boot_id);
use MasterHA::Node::Sockets         qw(address_of connections);

use constant { ANSWER_SECONDS => 5, RESOLVE_SECONDS => 1, TIME_WAIT_SECONDS => 60 };

# Passes { name, do, ... } to the holder, and starts one for a renewal with terms. Returns { state, clock, boot_id }.
# The connection is kept, because its end tells the holder that this session is over.
sub lease ( $message, $ ) {
    state %kept;
    my $name   = $message->{name};
    my $answer = $kept{$name} && _exchange( $kept{$name}, $message );
    if ( !$answer ) {
        $kept{$name} = connect_to($name) // ( $message->{terms} && _start($name) );
        $answer = $kept{$name} && _exchange( $kept{$name}, $message ) || { state => 'none' };
    }
    die $answer->{error} if $answer->{error};
    return { %$answer, clock => now(), boot_id => boot_id() };
}

# For a check: { state, is_unattended } of the lease of { name }.
sub holder ( $arguments, $channel ) {
    return lease( { name => $arguments->{name}, do => 'report' }, $channel );
}

# On a replica's host: { address } from which it replicates from { host, port }.
sub lease_route ( $source, $ ) {
    my %is_source = map { address_of( $_->{addr} ) => 1 } resolve( $source->@{qw(host port)}, RESOLVE_SECONDS );
    my $stream =
        first { $_->{state} eq 'open' && $_->{peer_port} == $source->{port} && $is_source{ $_->{peer_address} } }
        connections( $source->{port} );
    return { address => ( $stream // die "it has no connection to the master\n" )->{address} };
}

# On the master's host: tries what the holder would do for { voter, port }. Returns { source }, the probe's address.
sub try_lease ( $arguments, $ ) {
    my $voter = $arguments->{voter};
    die "the master's host sees no connection from $voter->{address}\n"
        if !MasterHA::Node::Lease::Voters->connected_addresses( $arguments->{port} )->{ $voter->{address} };
    my $knock  = MasterHA::Node::Lease::Voters->probe($voter);
    my $answer = $knock->answer;
    die "the master's host cannot reach $voter->{host}:$voter->{port} ($answer->{detail})\n"
        if $answer->{answer} ne 'alive';
    wait_until( 1, sub () { $knock->was_closed } );
    return { source => address_of( $knock->local_address ) };
}

# On a replica's host: the probes from { source } that its mysqld on { port } has answered in the last minute.
# Returns { probes => { source port => seconds since it ended, or 0 if that does not show } }.
sub lease_probes ( $arguments, $ ) {
    my ( $source, $port ) = $arguments->@{qw(source port)};
    my @probes;

    # To the master's host, our own knocks that wait in its queue look like a replica that is still connected.
    MasterHA::Node::Probe::Knock::close_queued();
    wait_until(
        $arguments->{patience} // 0,
        sub () {
            @probes =
                grep { $_->{port} == $port && $_->{peer_address} eq $source && $_->{state} =~ /\Aclos(?:ing|ed)\z/ }
                connections($port);
        }
    );
    return {
        probes => { map { $_->{peer_port} => $_->{state} eq 'closed' ? TIME_WAIT_SECONDS - $_->{timer} : 0 } @probes }
    };
}

sub _start ($name) {
    my $listener = listen_as($name);
    detach(
        'masterha_node lease held',
        [$listener],
        sub ($started) {
            $started->();
            MasterHA::Node::Lease::Holder->new($listener)->run;
        }
    );
    return connect_to($name);
}

sub _exchange ( $socket, $message ) {
    send_message( $socket, $message ) or return undef;
    vec( my $watched = q{}, fileno $socket, 1 ) = 1;
    return receive_message($socket) if select( $watched, undef, undef, ANSWER_SECONDS ) > 0;
    shutdown $socket, 0;    # or its late answer would pass for the next one's
    die "the holder of the lease does not answer\n";
}

1;
