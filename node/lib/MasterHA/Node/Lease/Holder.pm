package MasterHA::Node::Lease::Holder;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

# Stops the master's mysqld when neither the manager nor enough voters have been in touch for the lease's length.
# A stopped process answers no account, socket or event, and can go on later as it was. Only a manager lets it.

use List::Util                      qw(max min);
use MasterHA::Node::Clock           qw(now seconds_left);
use MasterHA::Node::Fence::Arming   qw(disarm is_going_down);
use MasterHA::Node::Fence::Identity qw(has_hung_up);
use MasterHA::Node::Lease::Latch    qw(latch);
use MasterHA::Node::Lease::Socket   qw(accept_client receive_message send_message);
use MasterHA::Node::Lease::Voters;
use MasterHA::Node::Process qw(boot_id process_status is_running signal_process);

use constant {
    # An end of session this long after a renewal was due may be sshd's time-out, and not the manager's choice.
    FRESH_SECONDS    => 2,
    FAREWELL_SECONDS => 1,
    IDLE_SECONDS     => 1,
    LOOK_SECONDS     => 0.25,
    PRIORITY         => -20,
};

my %ACTION = (
    report  => \&_report,
    renew   => \&_renew,
    thaw    => \&_thaw,
    release => \&_release,
    dismiss => \&_dismiss,
    end     => \&_end,
);

sub new ( $class, $listener ) {
    return bless { listener => $listener, clients => [], born_at => now(), terms => undef }, $class;
}

sub run ($self) {
    setpriority 0, 0, PRIORITY;    # only root may
    until ( $self->{is_over} ) {
        my $watched = q{};
        vec( $watched, fileno $_, 1 ) = 1 for $self->{listener}, $self->{clients}->@*;
        my $found = select $watched, undef, undef, $self->_rest_seconds;
        $self->_serve($watched) if $found > 0;
        $self->keep_watch       if !$self->{is_over};
    }
    return;
}

sub _serve ( $self, $ready ) {
    for my $client ( grep { vec $ready, fileno $_, 1 } my @clients = $self->{clients}->@* ) {
        my $message = receive_message($client);
        $message ? send_message( $client, $self->answer( $message, $client ) ) : $self->hang_up($client);
    }
    push $self->{clients}->@*, accept_client( $self->{listener} ) if vec $ready, fileno $self->{listener}, 1;
    return;
}

sub answer ( $self, $message, $client ) {
    eval { $ACTION{ $message->{do} }->( $self, $message, $client ); 1 } or return { error => $@ };
    return {
        holder        => "$$ $self->{born_at}",
        state         => $self->_state,
        is_unattended => $self->_is_unattended,
        renewed_at    => $self->{renewed_at}
    };
}

sub hang_up ( $self, $client ) {
    $self->{clients} = [ grep { $_ != $client } $self->{clients}->@* ];
    return if ( $self->{owner} // 0 ) != $client;
    undef $self->{owner};
    return if $self->{is_in_doubt} || $self->{has_run_out};
    return if now() - $self->{renewed_at} >= $self->{terms}{interval} + FRESH_SECONDS;
    my $stays_armed = is_going_down( $self->{terms}->@{qw(process port)} );
    return $self->_let_go($stays_armed) if !$self->{voters} || !$self->{voters}->enough_are_connected;

    # The session may have been ended here, behind a cut, while the manager counts on us. The voters will show.
    return $self->{farewell} = { at => now(), stays_armed => $stays_armed };
}

sub _weigh_farewell ($self) {
    my $farewell = $self->{farewell} or return;
    return $self->_let_go( $farewell->{stays_armed} ) if $self->{voters}->enough_were_heard_at >= $farewell->{at};
    return now() - $farewell->{at} > FAREWELL_SECONDS && delete $self->{farewell};
}

# The manager's pings are failing, so an end of its session is no farewell.
sub _report ( $self, $message, $client ) {
    $self->{is_in_doubt} = 1 if $message->{is_in_doubt} && ( $self->{owner} // 0 ) == $client;
    return;
}

sub _renew ( $self, $message, $client ) {
    my $until = _valid_until($message) // die "the renewal came too late\n";
    return          if $self->_is_stopped;
    $self->_restore if $self->{has_run_out};    # someone has continued or restarted it, and the manager pings it
    $self->_set_terms( $message->{terms} ) if $message->{terms};
    die "the lease has no terms\n"         if !$self->{terms};
    delete $self->{farewell};
    @$self{qw(owner is_in_doubt renewed_at)} = ( $client, $message->{is_in_doubt}, now() );
    $self->{until} = max( $self->{until} // 0, $until );
    return;
}

sub _thaw ( $self, $message, $client ) {
    my $until = _valid_until($message) // die "the request came too late\n";
    return if !$self->{has_run_out};
    @$self{qw(owner is_in_doubt renewed_at until)} = ( $client, 1, now(), $until );
    signal_process( $self->{terms}{process}, 'CONT' );
    return $self->_restore;
}

sub _release ( $self, $message, $client ) {
    return if $message->{if_owner} && ( $self->{owner} // 0 ) != $client;
    return !$self->{has_run_out} && defined _valid_until($message) && $self->_let_go;
}

# A failover or a switchover has fenced the server by other means.
sub _dismiss ( $self, @ ) {
    $self->{is_over} = 1 if !$self->_is_stopped;
    return;
}

# The server has been replaced.
sub _end ( $self, @ ) {
    return if !$self->_is_stopped;
    signal_process( $self->{terms}{process}, 'KILL' );
    $self->{is_over} = $self->{has_ended} = 1;
    return;
}

# Nobody watches this master any more.
sub _let_go ( $self, $stays_armed = 0 ) {
    my $arming = !$stays_armed && $self->{terms} && $self->{terms}{arming};
    eval { disarm( $arming->@{qw(identity option_file)} ) } if $arming;   # a file that stays only errs on the safe side
    return $self->{is_over} = 1;
}

sub keep_watch ($self) {
    my $terms = $self->{terms} // return $self->{is_over} = now() - $self->{born_at} > FRESH_SECONDS;
    return $self->{is_over} = !is_running( $terms->{process} ) if $self->{has_run_out};

    # A manager does not count on a lease that it has not confirmed for this long.
    return $self->{is_over} = 1 if now() - $self->{renewed_at} > $terms->{lifetime};
    my $voters = $self->{voters} or return;
    $voters->advance( now() >= $self->_probe_at );
    $self->_weigh_farewell;
    $self->_look_for_shutdown;
    return !$self->{is_over} && now() >= $self->_deadline && $self->_run_out;
}

# Ahead of the deadline, which must not wait for this.
sub _look_for_shutdown ($self) {
    return if $self->{has_hung_up} || now() < max( $self->_probe_at, $self->{next_look} // 0 );
    return if seconds_left( $self->_deadline ) < LOOK_SECONDS;
    my $terms = $self->{terms};
    $self->{has_hung_up} = is_running( $terms->{process} ) && has_hung_up( $terms->{process}{pid}, $terms->{port} );
    return $self->{next_look} = now() + LOOK_SECONDS;
}

# A mysqld that has hung up on everyone acknowledges nothing more. Stopping its shutdown would end in a crash recovery.
sub _run_out ($self) {
    my $terms = $self->{terms};
    signal_process( $terms->{process}, 'STOP' ) if !$self->{has_hung_up};
    delete $self->{farewell};
    $self->{has_run_out} = 1;
    $self->{had_vip}     = $terms->{vip} && eval { _vip( remove_vip => $terms->{vip} )->{was_there} };
    return _retitle("ran out: mysqld $terms->{process}{pid} is shutting down") if $self->{has_hung_up};
    latch( $terms->@{qw(process port)} );
    return _retitle("ran out: mysqld $terms->{process}{pid} is stopped");
}

sub _restore ($self) {
    delete $self->{has_run_out};
    _retitle('held');
    return delete $self->{had_vip} && _vip( add_vip => $self->{terms}{vip} );
}

# Contact with the voters of the old terms still counts: the manager reckons with both.
sub _set_terms ( $self, $terms ) {
    $self->{until} = $self->_deadline if $self->{voters};
    $self->{terms} = $terms;
    delete $self->{has_hung_up};
    $self->{voters} = $terms->{voters}->@* ? MasterHA::Node::Lease::Voters->new( $terms->@{qw(voters port)} ) : undef;
    return;
}

sub _deadline ($self) {
    return max( $self->{until}, $self->{voters}->enough_were_heard_at + $self->{terms}{seconds} );
}

# A probe leaves a refused login in the replica's log, so none is sent while the manager is on time.
sub _probe_at ($self) {
    return $self->{farewell}{at} if $self->{farewell};
    my ( $seconds, $interval ) = $self->{terms}->@{qw(seconds interval)};
    return $self->_deadline - $seconds + max( $interval + 0.3, $seconds / 3 );
}

sub _rest_seconds ($self) {
    return IDLE_SECONDS if !$self->{voters} || $self->{has_run_out};
    my $wanted = $self->{voters}->rest_seconds( seconds_left( $self->_probe_at ) );
    return min( $wanted, seconds_left( $self->_deadline ) );
}

sub _state ($self) {
    return
           $self->{has_ended} ? 'ended' : $self->_is_stopped ? 'stopped' : $self->{terms}
        && !$self->{is_over}
        && !$self->{has_run_out} ? 'held' : 'none';
}

sub _is_unattended ($self) {
    return 0 if $self->_state ne 'held';
    return !$self->{owner} || now() - $self->{renewed_at} > $self->{terms}{seconds} + FRESH_SECONDS ? 1 : 0;
}

sub _is_stopped ($self) {
    return !!0 if !$self->{has_run_out};
    my $process = $self->{terms}{process};
    return is_running($process) && ( process_status( $process->{pid} ) // { state => q{} } )->{state} =~ /[TtD]/;
}

# A message can be held up in the network, so it names its end on this host's clock.
sub _valid_until ($message) {
    return undef if $message->{boot_id} ne boot_id() || $message->{until} <= now();
    return min( $message->{until}, now() + $message->{seconds} );
}

sub _vip ( $request, $arguments ) {
    require MasterHA::Node::Vip::Requests;
    return MasterHA::Node::Vip::Requests->can($request)->( $arguments, undef );
}

sub _retitle ($state) {
    return $0 = "masterha_node lease $state";    ## no critic (RequireLocalizedPunctuationVars)
}

1;
