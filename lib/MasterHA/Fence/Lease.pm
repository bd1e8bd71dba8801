package MasterHA::Fence::Lease;
use MasterHA::Class;

use List::Util                qw(any max min uniq);
use MasterHA::Decision::Lease qw(can_be_held lease_seconds outlasts_manager why_not_thaw LIFETIME_SECONDS);
use MasterHA::Error           qw(attempt error_code error_kind error_text);
use MasterHA::Fence::Reopening;
use MasterHA::Json        qw(comparable);
use MasterHA::Node::Clock qw(now wait_until);
use MasterHA::State::Journal;
use Types::Standard qw(ArrayRef Bool HashRef Maybe Num Str);

# The manager's end of the lease that the master's host holds. It never waits for that host, unless asked to.

use constant {
    ANSWER_SECONDS => 1,
    STALE_SECONDS  => 0.2,

    # Without a ping or a confirmation between them. A new holder takes a report and a renewal, after the request that found the old one gone.
    EXTRA_REQUESTS => 3,
};

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );
has config => ( is => 'rw', isa => 'MasterHA::Config::Server', required => 1 );

# A failover would go on without any replica that it cannot reach.
has accepts_loss => ( is => 'ro', isa => Bool, default => 0 );

# When we last sent anything that could prolong it.
has renewed_at => ( is => 'rwp', isa => Num, default => -9**9 );

# The server ids that the master listed last.
has connected => ( is => 'rw', isa => Maybe [ArrayRef] );

# The id of the last promotion in the history, as of a time when this server was the master.
has known_move => ( is => 'rw', isa => Maybe [Str] );

# What we want the holder to have; what it has confirmed; and what it may have by now. Each is { terms, text, rests }.
has [qw(_wanted _confirmed)] => ( is => 'rw', isa => Maybe [HashRef] );
has _sent => ( is => 'rw', isa => ArrayRef, default => sub { [] } );

has _known => ( is => 'ro', isa => HashRef, default => sub { {} } );

# The request under way: { request, at, offer }; and the last answer: { state, clock, boot_id, at, session }.
has [qw(_question _answer)] => ( is => 'rw', isa => Maybe [HashRef] );

has [qw(_is_in_doubt _is_awaited _is_renewal_due)]                    => ( is => 'rw', isa => Bool, default => 0 );
has [qw(_asked_at _confirmed_at _next_thaw _refusals _requests_left)] => ( is => 'rw', isa => Num,  default => 0 );
has [qw(_complaint _holder)]                                          => ( is => 'rw', isa => Str,  default => q{} );

sub seconds ($self) {
    return lease_seconds( $self->config->ping_interval );
}

# What a check has found. One that could not log in somewhere takes nothing away from the check before.
sub learn ( $self, $identity, $start_mark, $routes ) {
    my $known = $self->_known;
    $known->{process}    = $identity if $identity || ( $known->{start_mark} // q{} ) ne $start_mark;
    $known->{start_mark} = $start_mark;
    $known->{routes}     = { %{ $known->{routes} // {} }, %$routes };
    return;
}

# $voters are ids, and so are $down, the servers that do not answer us. With no voters, or with is_futile, the lease never runs out.
sub set_terms ( $self, $voters, $down, %more ) {
    my ( $process, $routes ) = @{ $self->_known }{qw(process routes)};
    return $self->_wanted(undef) if !$process || !$self->config->fence;
    my %is_down = map  { $_ => 1 } @$down;
    my @routed  = grep { outlasts_manager( $routes->{$_} ) } @$voters;
    my @able    = grep { !$is_down{$_} } @routed;
    my @ids     = !delete $more{is_futile} && can_be_held( scalar @able, scalar @$voters ) ? @$voters : ();
    $self->_known->{arming} = $more{arming} if $more{arming};
    my %terms = (
        %more,
        arming   => $self->_known->{arming},
        process  => { %$process{qw(boot_id pid start_time)} },
        port     => $process->{port},
        voters   => [ map { +{ id => $_, is_enough => $self->_is_enough($_), %{ $routes->{$_} // {} } } } @ids ],
        seconds  => $self->seconds,
        interval => $self->config->ping_interval,
        lifetime => LIFETIME_SECONDS,
    );
    $self->_confirmed(undef)
        if $self->_confirmed && comparable( $self->_confirmed->{terms}{process} ) ne comparable( $terms{process} );
    my $offer = {
        terms => \%terms,
        text  => comparable( \%terms ),
        rests => !@ids && can_be_held( scalar @routed, scalar @$voters )
    };
    return $self->_wanted && $self->_wanted->{text} eq $offer->{text} || $self->_wanted($offer);
}

# After a good ping. With $patience, waits that long for the holder to confirm.
sub renew ( $self, $patience = 0 ) {
    $self->_is_in_doubt(0);
    $self->_is_renewal_due(1);
    $self->_requests_left( 1 + EXTRA_REQUESTS );
    return $self->release if !$self->_wanted;
    for ( 1 .. ( $patience ? 2 : 1 ) ) {
        return if !$self->advance;
        last   if !$patience || !wait_until( $patience, sub () { $self->_collect } ) || $self->_is_settled;
    }
    return;
}

# Between good pings, whenever fd is readable. A lease that is lost or outdated must not wait for the next ping; nor
# must an answer, whose clock would be that much behind. True if a request was sent.
sub advance ($self) {
    return !!0 if !$self->_collect;
    if ( $self->_answer && !$self->_answer->{session}->is_open ) { $self->$_(undef) for qw(_answer _confirmed) }
    return !!0 if !$self->_wanted || !$self->_requests_left || $self->_is_settled && !$self->_is_renewal_due;
    $self->_requests_left( $self->_requests_left - 1 );
    $self->_answer ? $self->_send_renewal() : $self->_ask( do => 'report' );
    return !!1;
}

# Readable when the host answers, or the session ends.
sub fd ($self) {
    return $self->_answer && $self->_answer->{session}->fd;
}

# A request is under way whose answer fd will not show.
sub is_logging_in ($self) {
    return !!( $self->_question && !$self->fd );
}

# The holder has yet to confirm the terms, and may still do so: one refusal can be of a renewal that was late.
sub is_pending ($self) {
    return !!( $self->_wanted && !$self->_is_settled && $self->_refusals < 2 );
}

# Nobody will fail over, so the master is left as we found it.
sub release ($self) {
    return if !@{ $self->_sent };
    wait_until( ANSWER_SECONDS, sub () { $self->_collect } );
    $self->_ask( do => 'release', $self->_deadline ) if $self->_answer && !$self->_question;
    wait_until( ANSWER_SECONDS, sub () { $self->_collect } );
    return $self->_forget;
}

# We shall not ping for a while. A master that is in trouble keeps its lease, for the failover that may follow.
sub release_if_well ($self) {
    return !$self->_is_in_doubt && $self->release;
}

# For a master that we have let go on, and shall not watch. A manager that has renewed the lease since keeps it.
sub leave ($self) {
    wait_until( ANSWER_SECONDS, sub () { $self->_collect } );
    $self->_ask( do => 'release', if_owner => 1, $self->_deadline ) if $self->_answer && !$self->_question;
    return wait_until( ANSWER_SECONDS, sub () { $self->_collect } );
}

# As its host last said: held, stopped or none. Undef while it does not answer.
sub state ($self) {
    return $self->_answer && $self->_answer->{state};
}

# A ping has failed. $is_same_process is false if mysqld may have restarted since the terms were set.
sub doubt ( $self, $is_same_process ) {
    $self->_collect;

    # A session that ended before this message may have told the holder to let go.
    $self->_confirmed(undef) if !$is_same_process || !$self->_answer || !$self->_answer->{session}->is_open;
    $self->_is_in_doubt(1);
    return $self->config->fence && $self->_host->is_open && $self->_ask( do => 'report', is_in_doubt => 1 );
}

# While the pings fail. As long as its host answers we renew, since a failover can then fence it directly.
# True if the lease had stopped the master, and we have let it go on.
sub look_after ($self) {
    return !!0 if !$self->config->fence || !$self->_collect || !$self->_host->is_open;
    my $answer = $self->_answer;
    return $self->_thaw if $answer && $answer->{state} eq 'stopped' && now() >= $self->_next_thaw;
    return !!0          if now() - $self->_asked_at < $self->config->ping_interval / 2;
    $answer && $answer->{state} eq 'held' && $self->_confirmed ? $self->_send_renewal() : $self->_ask( do => 'report' );
    return !!0;
}

# After a failover that promoted nobody, while its master stays silent.
sub look_for_return ($self) {
    $self->_confirmed(undef);
    attempt { $self->_host->open } if $self->config->fence;
    return $self->look_after;
}

# We have been cut off, perhaps for longer than the lease. The old session would only wait for TCP's next retry.
sub ask_anew ($self) {
    my $question = $self->_question;
    return              if !$self->_confirmed || now() - $self->renewed_at < $self->seconds;
    $self->_host->close if $question && now() - $question->{at} > STALE_SECONDS;
    $self->_collect and $self->_ask( do => 'report' );
    return $self->_is_awaited( !!$self->_question );
}

# Its silence may be our own lease's doing, and its host has not said yet.
sub is_awaited ($self) {
    return $self->_is_awaited;
}

# Which process holds it, and will hear when we let go; or undef.
sub holder ($self) {
    return $self->_confirmed ? $self->_holder : undef;
}

# The sets of voters that the holder may have, each a list of ids.
sub voter_sets ($self) {
    return if !$self->_confirmed || now() - $self->_confirmed_at > LIFETIME_SECONDS / 2;
    return map { _ids_in( $_->{terms} ) } @{ $self->_sent };
}

# For the master's record, as Fence::LeaseWait takes it; undef if there is no lease that could run out. One that cannot
# be counted on may still be held, so it is waited for all the same.
sub facts ($self) {
    my @terms = grep { @{ $_->{voters} } } map { $_->{terms} } @{ $self->_sent };
    return undef if !@terms || now() - $self->renewed_at > LIFETIME_SECONDS;
    my @voters  = map { @{ $_->{voters} } } @terms;
    my $is_sure = @terms == ( () = $self->voter_sets );
    return {
        seconds    => max( map { $_->{seconds} } @terms ),
        voter_sets => [ map { _ids_in($_) } @terms ],
        enough     => [ uniq map { $_->{id} } grep { $_->{is_enough} } @voters ],
        routes     => { map { $_->{id} => { %$_{qw(source port)} } } grep { $_->{source} } @voters },
        good_until => $is_sure ? time + int( $self->_confirmed_at - now() ) + LIFETIME_SECONDS - 60 : 0,
    };
}

# It may have terms under which it never runs out, for a reason that can pass. Returns the time of day of our last renewal.
sub rests_since ($self) {
    return ( any { $_->{rests} } @{ $self->_sent } ) ? time - int( now() - $self->renewed_at ) : undef;
}

# No failover goes on without that voter, so stopping a master that is cut off together with it would leave no writer.
sub _is_enough ( $self, $id ) {
    my $config = $self->cluster->server_config($id);
    return $config && !$config->ignore_fail && !$self->accepts_loss ? 1 : 0;
}

sub _send_renewal ($self) {
    $self->_is_renewal_due(0);
    my $offer = $self->_is_in_doubt || $self->_is_settled ? undef : $self->_wanted;
    push @{ $self->_sent }, $offer if $offer && !any { $_ == $offer } @{ $self->_sent };

    # In this order: a freeze in between must not give the holder a later deadline than we reckon with.
    my @deadline = $self->_deadline;
    $self->_set_renewed_at( now() );
    $self->_ask(
        do => 'renew',
        @deadline,
        is_in_doubt => $self->_is_in_doubt ? 1 : 0,
        terms       => $offer && $offer->{terms}
    );
    $self->_question->{offer} = $offer // $self->_confirmed if $self->_question;
    return;
}

sub _is_settled ($self) {
    return $self->_confirmed && $self->_confirmed == ( $self->_wanted // 0 ) && @{ $self->_sent } == 1;
}

sub _thaw ($self) {
    my ( $cluster, $label ) = ( $self->cluster, $self->config->label );
    my $topology = $cluster->survey( $self->config->id );
    my $why      = $self->_why_not_thaw($topology);
    $self->_next_thaw( now() + $self->config->ping_interval );
    return $self->_complain("$label was stopped by its lease, and stays so: $why") if $why;

    $self->log->warning("$label was stopped by its lease. Nobody has been promoted, so it goes on.");
    $self->_set_renewed_at( now() );
    $self->_ask( do => 'thaw', $self->_deadline );
    return !!1;
}

sub _why_not_thaw ( $self, $topology ) {
    my ( $cluster, $why ) = ( $self->cluster );
    my $error = attempt {
        my $move = MasterHA::Fence::Reopening->last_promotion( $cluster->state );
        undef $move if $move && $move->{id} eq ( $self->known_move // q{} );
        my @rebuilding = grep { $cluster->is_rebuilding( $_->id ) } @{ $cluster->last_survey->snapshots };
        $why = why_not_thaw( $topology, $self->config->id, $self->connected, $move, @rebuilding )
            // $self->_why_busy($topology);
    };
    return $error ? error_text($error) : $why;
}

sub _why_busy ( $self, $topology ) {
    my $cluster   = $self->cluster;
    my $is_locked = MasterHA::State::Journal->find( $cluster->state )
        || any { defined $cluster->server( $_->config )->failover_lock->holder } $topology->replicas;
    return $is_locked ? 'a failover may be under way' : undef;
}

# The holder's clock had passed that reading when we got it, so the lease cannot outlast its length from now.
sub _deadline ($self) {
    my $answer = $self->_answer;
    return (
        boot_id => $answer->{boot_id},
        seconds => $self->seconds,
        until   => $answer->{clock} + now() - $answer->{at} + $self->seconds
    );
}

sub _ask ( $self, %message ) {
    my $request;
    $self->_asked_at( now() );
    return $self->_answer(undef)
        if attempt { $request = $self->_host->ask( lease => { %message, name => $self->config->id } ) };
    return $self->_question( { request => $request, at => now() } );
}

# False while a request is under way.
sub _collect ($self) {
    my $question = $self->_question or return !!1;
    my ( $request, $answer ) = ( $question->{request} );
    return !!0 if !$request->is_ready;
    my $error = attempt { $answer = $request->result( timeout => 0.001 ) };
    $self->_question(undef);
    $self->_is_awaited(0) if !$answer || $answer->{state} ne 'stopped' || $self->_complaint;
    $self->_answer( $answer && { %$answer, at => now(), session => $request->session } );
    if ( $error && error_kind($error) eq 'node' ) {
        $self->_complain( 'The lease: ' . error_text($error) );
        $self->_refusals( min( 2, $self->_refusals + 1 ) );
    }
    $self->_confirmed(undef) if $error && ( error_kind($error) eq 'node' || !$self->_is_in_doubt );
    $self->_requests_left(0) if error_code($error) eq 'no_login';
    return !!1               if !$answer;

    if ( $answer->{state} eq 'none' ) {
        $self->_confirmed(undef);
        $self->_sent( [] );
    }
    return !!1                      if $answer->{state} ne 'held' || !$question->{offer};
    $self->_set_renewed_at( now() ) if @{ $self->_sent } > 1;    # the old voters may have renewed it until now
    $self->_confirmed( $question->{offer} );
    attempt { $self->known_move( MasterHA::Fence::Reopening->last_promotion_id( $self->cluster->state ) ) }
    if $answer->{holder} ne $self->_holder;
    $self->_holder( $answer->{holder} );
    $self->_sent( [ $question->{offer} ] );
    $self->_confirmed_at( $question->{at} );
    $self->_complaint(q{});
    $self->_refusals(0);
    $self->_requests_left(EXTRA_REQUESTS);
    return !!1;
}

sub _forget ($self) {
    $self->$_(undef) for qw(_confirmed _question _answer);
    $self->_requests_left(EXTRA_REQUESTS);
    return $self->_sent( [] );
}

sub _complain ( $self, $text ) {
    $self->log->warning("$text.") if $text ne $self->_complaint;
    $self->_complaint($text);
    $self->_is_awaited(0);
    return !!0;
}

sub _host ($self) {
    return $self->cluster->host( $self->config );
}

sub _ids_in ($terms) {
    return [ map { $_->{id} } @{ $terms->{voters} } ];
}

1;
