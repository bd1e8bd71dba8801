package MasterHA::Host::Session;
use MasterHA::Class;

use List::Util      qw(max min);
use Scalar::Util    qw(weaken);
use Types::Standard qw(Num Str);

use MasterHA::Error qw(error_text report_bug);
use MasterHA::Host::Outbox;
use MasterHA::Host::Request;
use MasterHA::Host::Turn;
use MasterHA::Node::Clock qw(now seconds_left);
use MasterHA::Node::Frame qw(frame take_frame encode decode GREETING PROTOCOL CHUNK_SIZE REQUEST DATA PROGRESS RESULT);

use constant {
    KEPT_TEXT       => 4096,    # bytes of noise before the greeting, and of ssh's messages
    LAST_WORDS_TIME => 0.25,    # seconds for ssh to say why it has ended
    ROUNDS          => 32,      # reads in one exchange, so that a fast stream cannot hold up a poll
};

# The conversation over one ssh child, from its login to its end. It is never reopened.
has label         => ( is => 'ro', isa => Str, required => 1 );
has login         => ( is => 'ro', isa => Str, required => 1 );    # for messages
has login_timeout => ( is => 'ro', isa => Num, required => 1 );
has ssh           => ( is => 'ro', isa => 'MasterHA::Host::Ssh', clearer => '_drop_ssh' );

has penalty => ( is => 'ro', isa => 'MasterHA::Host::Penalty', required => 1 );

has is_logged_in  => ( is => 'rwp', default => 0 );
has last_progress => ( is => 'rwp', default => 0 );

has _turn     => ( is => 'ro', default => sub { MasterHA::Host::Turn->new } );
has _outbox   => ( is => 'ro', default => sub { MasterHA::Host::Outbox->new } );
has _inbox    => ( is => 'ro', default => sub { \( my $bytes = '' ) } );
has _messages => ( is => 'ro', default => sub { \( my $text  = '' ) } );
has _ended    => ( is => 'ro', default => sub { {} } );    # the pipes that ssh has closed
has _waiting  => ( is => 'ro', default => sub { {} } );    # id => request, or undef once that is abandoned
has _last_id  => ( is => 'rw', default => 0 );
has _deadline => ( is => 'rw' );                           # of the login, or of ssh's last words
has _refusal  => ( is => 'rw' );                           # [ kind, message, code ] once closed

has _started      => ( is => 'ro', default => sub { now() } );
has _was_extended => ( is => 'rw' );

sub start ( $self, $code ) {
    $self->_deadline( now() + $self->login_timeout );
    $self->_outbox->add_code($code) if length $code;
    $self->_write;
    return $self;
}

# Instead of start, with no ssh: every request fails as the last login did.
sub refuse ( $self, $reason ) {
    $self->_refusal( [ $self->_failure( no_login => $reason ) ] );
    return $self;
}

sub is_open ($self) {
    $self->exchange(0);
    return $self->ssh && !$self->_ended->{output} ? 1 : 0;
}

# Readable when is_open has something to read; undef once the session has ended.
sub fd ($self) {
    return $self->ssh && !$self->_ended->{output} ? fileno $self->ssh->output : undef;
}

# The login has just run out of time, and no request has been told so.
sub has_unreported_timeout ($self) {
    return 0 if $self->is_logged_in || $self->_last_id || $self->is_open;
    return 0 if now() > $self->_started + 2 * $self->login_timeout;
    return $self->_refusal && $self->_refusal->[1] =~ /timed out|no login within/;
}

sub ask ( $self, $name, $arguments, %options ) {
    my $from    = delete $options{from};
    my $request = MasterHA::Host::Request->new( %options, name => $name, session => $self );
    my $id      = $self->_last_id( $self->_last_id + 1 );
    my $frame   = frame( REQUEST, $id, encode( [ $name, $arguments, $from ? 1 : 0 ] ) );

    $self->_catch_up;
    if ( $self->_refusal ) {
        $request->give_up( $self->_refusal->@* );
        return $request;
    }
    weaken( $self->_waiting->{$id} = $request );
    $self->_turn->mark(1);
    $self->_outbox->add($frame);
    $self->_outbox->add_upload( $id, $from ) if $from;
    $self->_write;
    return $request;
}

# Moves whatever can be moved, waiting up to $seconds for the first of it.
sub exchange ( $self, $seconds ) {
    return if $self->_catch_up || !$self->ssh;
    $seconds = min( $seconds, seconds_left( $self->_deadline ) ) if $self->_deadline;
    $seconds = 0 if $self->_deliver_frames;    # left over when an on_progress died
    for my $round ( 1 .. ROUNDS ) {
        last if !$self->ssh || !$self->_move( $round == 1 ? $seconds : 0 );
    }
    return if !$self->ssh;

    my $is_late = $self->_deadline && !seconds_left( $self->_deadline );
    if ( $self->_ended->{output} ) {
        $self->_unreachable('the connection closed') if $is_late || $self->_ended->{errors};
    }
    elsif ($is_late) { $self->_unreachable( sprintf 'no login within %g s', $self->login_timeout ) }
    return;
}

# Fails every request that is still waiting. In a forked child, the parent's ssh lives on.
sub close ( $self, $kind = 'unreachable', $message = 'The session with ' . $self->label . ' was closed', $code = undef )
{
    my $ssh = $self->ssh // return;
    $self->_drop_ssh;
    $ssh->stop;
    $self->_refusal( [ $kind, $message, $code ] );
    return $self->_forget_requests( $kind, $message, $code );
}

sub DEMOLISH ( $self, $is_global_destruction ) {
    local ( $@, $!, $? );                       ## no critic (RequireInitializationForLocalVars)
    $self->close if !$is_global_destruction;    # else ssh ends by itself, when our pipes close
    return;
}

# After a fork, another process may have moved the conversation on. Returns true if so.
sub _catch_up ($self) {
    my $state = $self->ssh ? $self->_turn->look : 'untouched';
    return 0 if $state eq 'untouched';
    my $message = 'Another process took over the session with ' . $self->label;
    if ( $state eq 'busy' ) {
        $self->close( unreachable => $message );
        return 1;
    }
    $self->_forget_requests( node => $message );
    $self->_logged_in;
    return 1;
}

sub _forget_requests ( $self, @error ) {
    $_->give_up(@error) for grep { defined } values $self->_waiting->%*;
    $self->_waiting->%* = ();
    $self->_inbox->$*   = '';
    return $self->_outbox->clear;
}

# One select, and at most one read or write on each pipe. Returns false if nothing was ready.
sub _move ( $self, $seconds ) {
    my $ssh = $self->ssh;
    my ( $readable, $writable ) = ( '', '' );
    vec( $readable, fileno $ssh->$_, 1 ) = 1 for grep { !$self->_ended->{$_} } qw(output errors);
    vec( $writable, fileno $ssh->input, 1 ) = 1 if !$self->_outbox->is_empty;
    return 0 if select( $readable, $writable, undef, $seconds ) < 1;

    $self->_turn->mark(1);
    $self->_extend_login  if vec $writable, fileno $ssh->input,  1;
    $self->_read_messages if vec $readable, fileno $ssh->errors, 1;
    $self->_write         if vec $writable, fileno $ssh->input,  1;
    $self->_read_output   if vec $readable, fileno $ssh->output, 1;
    return 1              if !$self->_is_idle;

    $self->_turn->mark(0);
    $self->_forget_messages;
    return 1;
}

# Old warnings explain no later failure, but nobody else would hear of those that Perl has about the node.
sub _forget_messages ($self) {
    my @bugs = $self->_messages->$* =~ m{^(.* at MasterHA/\S+ line \d+.*)}mg;
    $self->_messages->$* = '';
    report_bug( 'on ' . $self->label . ": $_\n" ) for @bugs;
    return;
}

# Where the pipe is too small for the code, the login had to wait for us, and that time is not the host's.
sub _extend_login ($self) {
    return if !$self->_outbox->has_code || $self->_was_extended;
    $self->_was_extended(1);
    return $self->_deadline( now() + $self->login_timeout );
}

sub _is_idle ($self) {
    return $self->ssh && $self->is_logged_in && !$self->_waiting->%* && $self->_outbox->is_empty;
}

sub _write ($self) {
    $self->_set_last_progress( now() ) if $self->_outbox->write_to( $self->ssh->input );
    return;
}

sub _read_messages ($self) {
    my $messages = $self->_messages;
    $self->_read( errors => $messages );
    $$messages = substr $$messages, -(KEPT_TEXT) if length $$messages > KEPT_TEXT;
    return;
}

sub _read_output ($self) {
    $self->_read( output => $self->_inbox );
    return $self->_deadline( now() + LAST_WORDS_TIME ) if $self->_ended->{output};
    $self->_find_greeting                              if !$self->is_logged_in;
    return $self->_deliver_frames;
}

sub _deliver_frames ($self) {
    local $@ = '';
    my $count = 0;
    while ( $self->ssh && $self->is_logged_in ) {
        my @frame = eval { take_frame( $self->_inbox ) };
        $self->_unreachable( error_text($@) ) if $@;
        last                                  if !@frame;
        $self->_deliver(@frame);
        $count++;
    }
    return $count;
}

sub _read ( $self, $pipe, $buffer ) {
    my $read = sysread $self->ssh->$pipe, $$buffer, 2 * CHUNK_SIZE, length $$buffer;
    $self->_ended->{$pipe} = 1 if defined $read ? !$read : !$!{EAGAIN} && !$!{EINTR};
    return;
}

sub _find_greeting ($self) {
    state $greeting = quotemeta GREETING;
    my $inbox = $self->_inbox;
    if ( $$inbox !~ s/\A.*?$greeting([0-9]+)\n//s ) {
        $$inbox = substr $$inbox, -(KEPT_TEXT) if length $$inbox > KEPT_TEXT;
        return;
    }
    return $self->_unreachable("its masterha_node speaks protocol $1; install the manager's version") if $1 != PROTOCOL;

    $self->_read_messages;
    return $self->_logged_in;
}

sub _logged_in ($self) {
    $self->_set_is_logged_in(1);
    $self->_set_last_progress( now() );
    $self->_deadline(undef);
    return;
}

sub _deliver ( $self, $type, $id, $payload ) {
    $self->_set_last_progress( now() );
    my $request = $self->_waiting->{$id};
    if ( $type eq DATA ) {
        return if !$request || $request->store($payload);
        return $self->close(
            disk => sprintf 'Cannot save what %s sent for "%s": %s',
            $self->label, $request->name,
            $!
        );
    }
    if ( $type eq PROGRESS ) {
        $request->on_progress->( decode($payload) ) if $request && $request->on_progress;
        return;
    }

    delete $self->_waiting->{$id};
    my $read_error = $self->_outbox->end_upload($id);
    return if !$request;
    my ( $name, $label ) = ( $request->name, $self->label );
    return $request->give_up( disk => qq{Cannot read what to send to $label for "$name": $read_error} ) if $read_error;
    return $request->succeed( decode($payload) ) if $type eq RESULT;
    return $request->give_up( node => qq{"$name" failed on $label: } . error_text( decode($payload) ) );
}

# ssh's own words say most. Those of a login shell, such as "This account is not available", come on the other pipe.
sub _unreachable ( $self, $reason ) {
    my $text = $self->_messages->$*;
    $text = $self->_inbox->$* if $text !~ /\S/ && !$self->is_logged_in;
    my @lines = grep { /[[:alnum:]]/ } map { tr/\x00-\x1f\x7f/ /r =~ s/\A\s+|\s+\z//gr } split /\n/, $text;
    my $words = substr join( ' ', @lines[ max( 0, @lines - 4 ) .. $#lines ] ), -600;
    $reason = $self->_ended->{output} ? $words : "$reason ($words)" if length $words;

    return $self->close( $self->_failure( lost_session => $reason ) ) if $self->is_logged_in;
    return $self->close( $self->_failure( no_login     => $self->penalty->charge($reason) ) );
}

# A session that is lost is worth another login; a login that has failed is not.
sub _failure ( $self, $code, $reason ) {
    my $what = $code eq 'no_login' ? 'Cannot log in over SSH to' : 'Lost the SSH session with';
    return 'unreachable', sprintf( '%s %s as %s: %s', $what, $self->label, $self->login, $reason ), $code;
}

1;
