package MasterHA::Node::Session;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use MasterHA::Node::Frame qw(encode GREETING PROTOCOL RESULT FAILURE);
use MasterHA::Node::Session::Channel;

# All that a manager may ask. A group is loaded on first use, which keeps a cold login quick.
my %REQUESTS_OF = (
    'MasterHA::Node::Lease::Requests' => [qw(lease holder lease_route try_lease lease_probes)],
    'MasterHA::Node::Log::Later'      => ['count_later'],
    'MasterHA::Node::Log::Requests'   =>
        [qw(check_logs received relay_ends relay_start compare_history locate pin unpin cut list_transactions measure)],
    'MasterHA::Node::Log::Crashes'    => ['find_crash'],
    'MasterHA::Node::Log::Extra'      => [qw(summarize_extra)],
    'MasterHA::Node::Probe::Requests' => [qw(hello knock addresses free_space stored_login try_ssh try_write)],
    'MasterHA::Node::Fence::Requests' =>
        [qw(identify inspect last_binlog check_fence fence put_fence take_back_fence unfence)],
    'MasterHA::Node::Service'           => ['run_service_command'],
    'MasterHA::Node::Rebuild::Requests' => [
        qw(examine_server make_room measure_copy send_backup receive_backup prepare_backup finish_copy),
        qw(swap_status swap_datadir remove_placeholder clear_rebuild)
    ],
    'MasterHA::Node::Vip::Requests'    => [qw(check_vip add_vip remove_vip)],
    'MasterHA::Node::Mirror::Requests' => [qw(load_mirror save_mirror load_mirror_piece save_mirror_piece)],
    'MasterHA::Node::Feed::Requests'   =>
        [qw(check_place store feed feed_more feed_status apply apply_status check_clients clear_place)],
);
my %GROUP_OF;
@GROUP_OF{ $REQUESTS_OF{$_}->@* } = ($_) x $REQUESTS_OF{$_}->@* for keys %REQUESTS_OF;

# Answers requests on standard input and output until the manager goes away. Returns an exit code.
sub serve ( $find_request = undef ) {
    $find_request //= \&_find_request;

    # A failed write unwinds the request, which then cleans up. Unlike 'IGNORE', a handler is not passed on by exec.
    local @SIG{qw(PIPE XFSZ)} = ( sub (@) { } ) x 2;

    my $channel = MasterHA::Node::Session::Channel->new( _take_standard_streams() );
    $channel->send_bytes( GREETING . PROTOCOL . "\n" );
    my $pid = $$;
    while ( my ( $name, $arguments ) = $channel->next_request ) {
        my $result = eval { encode( $find_request->($name)->( $arguments, $channel ) // {} ) };
        my $error  = $@;
        return 1 if $$ != $pid;    # a request's child that died must not answer too
        $channel->send_frame( defined $result ? ( RESULT, $result ) : ( FAILURE, encode("$error") ) );
    }
    return 0;
}

sub _find_request ($name) {
    return \&_preload if $name eq 'preload';
    my $group = $GROUP_OF{$name} // die "this masterha_node has no such request; install the manager's version\n";
    _load($group);
    return $group->can($name) // die "$group has no function $name\n";
}

# Sent while all is well, so that a failover compiles nothing.
sub _preload ( $, $ ) {
    _load($_) for grep { !/Rebuild/ } sort keys %REQUESTS_OF;
    return {};
}

sub _load ($module) {
    return require( $module =~ s{::}{/}gr . '.pm' );
}

# The session moves to descriptors of its own, out of reach of a stray print and of the programs that requests run.
sub _take_standard_streams () {
    open my $in,  '<&', \*STDIN     or die "Cannot use standard input: $!\n";
    open my $out, '>&', \*STDOUT    or die "Cannot use standard output: $!\n";
    open STDIN,   '<',  '/dev/null' or die "Cannot open /dev/null: $!\n";
    open STDOUT,  '>',  '/dev/null' or die "Cannot open /dev/null: $!\n";
    binmode $_ for $in, $out;
    return ( $in, $out );
}

1;
