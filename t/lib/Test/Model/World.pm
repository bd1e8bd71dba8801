package Test::Model::World;
use v5.26;
use warnings;
use experimental 'signatures';

# One state of the servers and the network, and what they answer to the manager and to the holder of the lease.
# Test::Model::Judge keeps its notes here too.

use Test::Model::Part ();
use parent 'Test::Model::Judge';

use Test::Model::Holder;
use Test::Model::Manager;
use Test::Model::Stage qw(set_stage);

# These have a character for each replica, from index 2 on, so that a server's number is its index.
my %START = (
    process  => 'u',    # up, frozen or down
    receiver => 'r',    # running, stopped by the failover, repointed (n) or promoted (P)
    to_us    => 'o',    # the link with the manager: open or cut (x)
    link     => 'o',    # with the master: the same; or closed only to the master's port (m), or to the replica's (r)
    listed   => 'y',    # the master has a connection from it, perhaps a dead one
    probed   => '4',    # seconds since the last probe, up to 4
);
my %SINGLE = (
    mysqld      => 'up',      # or hung, or down
    is_stopped  => 0,         # by SIGSTOP
    is_writable => 1,
    process_id  => 1,
    file        => q{},       # the fence: its role, the process that it names, and whether that was writable
    path        => 'open',    # from the manager: or cut, ssh_cut, or deaf (the answers are lost)
    ssh         => 'none',    # or open; or ended by one side, of which the other has not heard: left, killed
    pinged      => 1,         # the process that the manager's SQL session is with
    manager     => 0,
    holder      => q{},
    holder_id   => 0,
    has_more    => 0,         # the manager has more to do in this second
    ( map { $_ => 0 } qw(is_on is_paused manager_is_frozen holder_is_frozen) ),
    Test::Model::Judge::NOTES,
);
my @FIELDS = sort keys %START, keys %SINGLE;

my ( $managers, $holders, @replicas, %settings, %held );

# Takes servers, ping_interval and ignore_fail. No world of an earlier call may be used any more.
sub new ( $class, %new ) {
    %settings = %new;
    set_stage( %settings{qw(ping_interval ignore_fail)} );
    ( $managers, $holders, %held ) = map { Test::Model::Part->new } 1, 2;
    @replicas = 2 .. $settings{servers};
    my $self = bless { %SINGLE, map { $_ => '  ' . $START{$_} x @replicas } keys %START }, $class;
    $self->{manager} = $managers->number_of( Test::Model::Manager->new );
    return $self;
}

sub key ($self) { return join '|', @$self{@FIELDS} }
sub copy ($self) { return bless {%$self}, ref $self }
sub replicas ($) { return @replicas }
sub settings ($) { return \%settings }

sub from_key ( $class, $key ) {
    my %self;
    @self{@FIELDS} = split /[|]/, $key, -1;
    return bless \%self, $class;
}

sub get ( $self, $field, $number ) { return substr $self->{$field}, $number, 1 }

sub set ( $self, $field, $value, @numbers ) {
    substr $self->{$field}, $_, 1, $value for @numbers;
    return 1;
}

sub tell_manager ( $self, $call ) {
    $self->{manager} = $managers->step( $self->{manager}, $call, $self );
    return 1;
}

sub tell_holder ( $self, $call ) {
    return 1 if $self->{holder} eq q{};
    my $next = $holders->step( $self->{holder}, $call, $self );
    $self->{holder} = delete $self->{has_exited} ? q{} : $next;
    return 1;
}

sub phase ($self) {
    return $held{"manager $self->{manager}"} //= $managers->data_of( $self->{manager} )->{phase};
}

# What the holder goes by: [ the process, the numbers of the voters ].
sub terms ($self) {
    return [ 0, q{} ] if $self->{holder} eq q{};
    return $held{ $self->{holder} } //= do {
        my $terms = $holders->data_of( $self->{holder} )->{terms} // {};
        [ $terms->{process}{pid} // 0, join q{}, map { $_->{address} // () } @{ $terms->{voters} // [] } ];
    };
}

sub summary ($self) {
    my ( $pid, $voters ) = @{ $self->terms };
    my $master =
          $self->{is_stopped}  ? 'stopped'
        : !$self->runs         ? $self->{mysqld}
        : $self->{is_writable} ? 'writable'
        :                        'read-only';
    return join ', ', 'manager ' . $self->phase =~ tr/_/ /r, "db1 $master", $self->{file} =~ /(\w+)/ ? $1 : 'unarmed',
        $pid == $self->{process_id} ? "lease with voters [$voters]"        : 'no lease',
        $self->promoted             ? 'db' . $self->promoted . ' promoted' : ();
}

# The next second, or the rest of this one.
sub advance ($self) {
    my $is_new_second = !$self->{has_more} || $self->{manager_is_frozen};
    $self->{has_more} = 0 if !$self->{manager_is_frozen};
    if ( !$is_new_second ) { $self->tell_manager('go_on') }
    else {
        $self->{probed} =~ tr/0-3/1-4/;
        $self->tell_holder('wait_a_second');
        $self->begin_second;
        $self->tell_manager( $self->{manager_is_frozen} ? 'wait_a_second' : 'next_second' );
    }
    $self->settle;
    $self->tell_holder('watch') if !$self->{holder_is_frozen};
    $self->settle;
    $self->note_voters if $is_new_second;
    $self->end_second  if !$self->{has_more};
    return $self;
}

# What the kernels and the IO threads do by themselves.
sub settle ($self) {
    $self->_end_session if $self->{ssh} eq 'left' && $self->{path} =~ /open|deaf/ && !$self->{holder_is_frozen};
    for my $number (@replicas) {
        next if $self->get( link => $number ) =~ /[xm]/;
        my $wants = $self->get( process => $number ) ne 'd' && $self->get( receiver => $number ) eq 'r';
        $self->set( listed => 'n', $number ) if !$wants;
        $self->set( listed => 'y', $number ) if $wants && $self->runs && $self->get( process => $number ) eq 'u';
    }
    return $self;
}

sub _end_session ($self) {
    $self->{ssh} = 'none';
    return $self->tell_holder('lose_session');
}

sub runs ($self) {
    return $self->{mysqld} eq 'up' && !$self->{is_stopped};
}

sub end_mysqld ($self) {
    @$self{qw(mysqld is_stopped is_writable)} = ( 'down', 0, 0 );
    return $self->set( listed => 'n', @replicas );
}

sub start_mysqld ($self) {
    @$self{qw(mysqld is_writable process_id)} = ( 'up', $self->{file} ? 0 : 1, $self->{process_id} + 1 );
    return 1;
}

sub can_probe ( $self, $number ) {
    return $self->get( link => $number ) =~ /[om]/ && $self->get( process => $number ) eq 'u';
}

# The manager's questions.

sub goes_on    ($self) { return $self->{has_more} = 1 }
sub pid        ($self) { return $self->{process_id} }
sub fence_file ($self) { return $self->{file} }
sub promoted   ($self) { return $self->{receiver} =~ /P/ ? $-[0] : 0 }

sub attached ($self) {
    return join q{}, grep { substr( $self->{listed}, $_, 1 ) eq 'y' } @replicas;
}

sub reaches ( $self, $number ) {
    return substr( $self->{to_us}, $number, 1 ) eq 'o' && substr( $self->{process}, $number, 1 ) eq 'u' ? 1 : 0;
}

sub port ($self) {
    return 'silent' if $self->{path} eq 'cut' || $self->{path} eq 'deaf';
    return $self->runs ? 'answers' : $self->{mysqld} eq 'down' ? 'refused' : 'accepts';
}

sub ping ( $self, $is_watching ) {
    return 'fails'   if $self->port ne 'answers';
    $self->note_ping if $is_watching;
    return 'works'   if $self->{pinged} == $self->{process_id};
    $self->{pinged} = $self->{process_id};
    return 'reconnects';
}

# Writable, read-only or silent; or for a replica the number of its source, or s if its IO thread is stopped.
sub survey ($self) {
    my %seen = ( r => 1, s => 's', P => 'W', n => $self->promoted );
    return join q{}, $self->port ne 'answers' ? '-' : $self->{is_writable} ? 'W' : 'R',
        map { $self->reaches($_) ? $seen{ $self->get( receiver => $_ ) } : '-' } @replicas;
}

sub witness ( $self, $number ) {
    return 'unknown' if $self->get( to_us => $number ) ne 'o';
    return $self->runs && $self->get( link => $number ) =~ /[or]/ ? 'alive' : 'dead';
}

sub is_heard ($self) {
    return $self->port eq 'answers'
        || grep( { $self->reaches($_) && $self->witness($_) eq 'alive' } @replicas ) ? 1 : 0;
}

sub fate ( $self, $pid ) {
    return $self->process_state($pid) eq 'gone' ? 'crashed' : 'running';
}

sub probe_ages ($self) {
    return join q{}, map { $self->get( to_us => $_ ) ne 'o' ? '?' : $self->get( probed => $_ ) } @replicas;
}

sub log_in ($self) {
    return 0            if $self->{path} ne 'open';
    $self->_end_session if $self->{ssh} eq 'left';
    $self->{ssh} = 'open';
    return 1;
}

sub session ($self) {
    return 'silent' if $self->{path} =~ /cut/;
    return $self->{path} eq 'open' ? 'works' : 'deaf' if $self->{ssh} eq 'open';
    return $self->{path} eq 'open' ? 'ended' : 'silent';
}

sub close_session ($self) {
    $self->{ssh} = $self->{ssh} eq 'open' ? 'left' : 'none';
    $self->settle;
    return 1;
}

# As Node::Lease::Requests passes it on.
sub lease ( $self, $message, $has_terms ) {
    return 'error' if $self->{holder_is_frozen};
    if ( $self->{holder} eq q{} ) {
        return 'none' if !$has_terms;
        $self->{holder}    = $holders->number_of( Test::Model::Holder->new(undef) );
        $self->{holder_id} = $self->{holder_id} % 4 + 1;
    }
    $self->tell_holder("receive\t$message");
    return delete( $self->{reply} ) . " $self->{holder_id}";
}

# As the node's put_fence does.
sub arm ( $self, $pid, $was, $is_writable ) {
    return 0 if $self->{file} && ( split / /, $self->{file} )[0] ne $was;
    $self->{file} = "armed $pid $is_writable";
    return $self->process_state($pid) eq 'gone' ? 0 : 1;
}

sub reopen ($self) {
    return $self->{is_writable} = 1;
}

sub stop_receivers ($self) {
    my @stopped = grep { $self->reaches($_) } @replicas;
    $self->set( receiver => 's', @stopped );
    $self->settle;
    return join q{}, @stopped;
}

sub fence ($self) {
    $self->{file} = "fenced $self->{process_id} 1";
    return $self->end_mysqld;
}

sub take_back ( $self, $is_reachable ) {
    $self->set( receiver => 'r', grep { $self->reaches($_) } @replicas );
    $self->{file} =~ s/fenced/armed/ if $is_reachable;
    return 1;
}

# The first replica that is stopped and answers; unless one that answers receives from the old master again.
sub promote ( $self, $is_fenced ) {
    my @reached = grep { $self->reaches($_) } @replicas;
    return 0 if grep { $self->get( receiver => $_ ) eq 'r' && $self->witness($_) eq 'alive' } @reached;
    my ( $winner, @others ) = grep { $self->get( receiver => $_ ) eq 's' } @reached or return 0;
    $self->note_promotion($is_fenced);
    $self->set( receiver => 'P', $winner );
    $self->set( receiver => 'n', @others );
    @$self{qw(is_on is_paused)} = ( 0, 0 );
    return 1;
}

# The holder's questions.

sub reply        ( $self, $state ) { return $self->{reply}      = $state }
sub holder_exits ($self)           { return $self->{has_exited} = 1 }

sub process_state ( $self, $pid ) {
    return $pid != $self->{process_id} || $self->{mysqld} eq 'down' ? 'gone' : $self->{is_stopped} ? 'T' : 'S';
}

sub signal ( $self, $pid, $signal ) {
    return 0                 if $self->process_state($pid) eq 'gone';
    return $self->end_mysqld if $signal eq 'KILL';
    $self->note_stop         if $signal eq 'STOP';
    $self->{is_stopped} = $signal eq 'STOP' ? 1 : 0;
    return 1;
}

sub probe ( $self, $number ) {
    return $self->can_probe($number) && $self->set( probed => 0, $number ) ? 'alive' : 'dead';
}

# As Node::Fence::Arming does: a server that has restarted behind the file keeps it.
sub disarm ($self) {
    my ($pid) = $self->{file} =~ /\Aarmed (\d+)/ or return 0;
    $self->{file} = q{} if $pid == $self->{process_id} || $self->{mysqld} eq 'down';
    return 1;
}

1;
