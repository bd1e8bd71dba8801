package MasterHA::Command::Ctl::Front;
use MasterHA::Class;
extends 'MasterHA::Command::Ctl::Subcommand';

use MasterHA::Command::Prompt;
use MasterHA::Error          qw(ensure error_exit_code error_kind error_text fail or_undef);
use MasterHA::Report::Fields qw(as_bytes);
use MasterHA::Report::Move   qw(describe_move);
use MasterHA::State::Journal;
use POSIX           ();
use Types::Standard qw(HashRef);

# A subcommand that runs one of the other commands: it takes that command's flags, and fills in what it can find out.
# A subclass gives command_class and act, which returns the exit code.

has command => ( is => 'lazy', isa => 'MasterHA::Command' );

# What act has to add to the JSON.
has facts => ( is => 'ro', isa => HashRef, default => sub { {} } );

sub flags       ($self) { return $self->command_class->flags }
sub own_flags   ($self) { return %{ $self->command_class->new_flags }, yes => 0 }
sub word_limit  ($self) { return 2 }
sub is_for_many ($self) { return 0 }
sub state       ($self) { return MasterHA::State->for_config( $self->command->unresolved_config ) }

# The words are [CLUSTER] [HOST].
sub cluster_name ($self) {
    my ( $first, $second ) = @{ $self->options->words };
    return $first if defined $second || !defined $first;
    return ( grep { MasterHA::Config->app_of($_) eq $first } $self->known_paths ) ? $first : undef;
}

# Gives HOST, HOST:PORT or [IPV6]:PORT to the command as two of its flags.
sub pass_host ( $self, $host_flag, $port_flag ) {
    my ( $name, @words ) = ( $self->cluster_name, @{ $self->options->words } );
    shift @words if defined $name;
    $self->usage_error("$name is the cluster and a server. To name the server, give both: $name $name")
        if defined $name && !@words && !$self->flag_given($host_flag) && grep { $_->hostname eq $name }
        $self->command->unresolved_config->servers;
    return                                                                if !@words;
    $self->usage_error("Give either HOST or --$host_flag, and not both.") if $self->flag_given($host_flag);
    my ( $host, $port ) = $words[0] =~ /\A(?|\[(.+)\]|([^:]+))(?::(\d+))?\z/a;
    return $self->set( $host_flag => $host // $words[0], defined $port ? ( $port_flag => 0 + $port ) : () );
}

sub set ( $self, %values ) {
    $self->options->set( $_, $values{$_} ) for keys %values;
    return;
}

sub run ($self) {
    $self->check_for;
    return $self->_act if !$self->prints_json;

    # Plans, questions and hooks must stay out of the JSON.
    my $stdout = POSIX::dup(1) // fail("Cannot keep stdout: $!");
    POSIX::dup2( 2, 1 );
    my $code = ensure { $self->_act } sub () { POSIX::dup2( $stdout, 1 ) };
    my $app  = MasterHA::Config->app_of( $self->flag('conf') );
    $self->print_json(
        { ( map { $_ => undef } qw(plan move error) ), %{ $self->facts }, app => $app, exit_code => $code } );
    return $code;
}

sub show_plan ( $self, $text ) {
    $self->facts->{plan} = $text;
    return print $text;
}

sub must_ask ($self) {
    return $self->flag('interactive') && !$self->flag('yes');
}

# The one question. Dies unless the answer is yes, and is still about the plan that was shown.
sub agree ( $self, $question ) {
    if ( $self->must_ask ) {
        my $before = $self->_last_move;
        fail( 'Stopped, and nothing was changed. --yes skips the question', kind => 'declined' )
            if !MasterHA::Command::Prompt->confirm("\n$question");
        fail( 'The master has changed since the plan was shown, so nothing was done. See masterha_ctl status',
            kind => 'stale' )
            if $self->_move_since($before);
    }
    return $self->set( interactive => 0 );
}

# Runs the command, and notes the failover or switchover that it has put into the history.
sub run_move ($self) {
    my $before = $self->_last_move;
    my $note   = sub () { $self->facts->{move} = as_bytes( describe_move($_) ) for $self->_move_since($before) };
    return ensure { $self->command->run } $note;
}

sub _move_since ( $self, $before ) {
    my $move = $self->_last_move;
    return $move && $move->{id} ne ( $before ? $before->{id} : q{} ) ? $move : ();
}

sub _last_move ($self) {
    return or_undef { MasterHA::State::Journal->last_move( $self->state ) };    # the command reports that
}

sub _act ($self) {
    my $command = $self->command;
    my $code    = eval { $self->act };
    return $code if defined $code;
    my $error = $@;
    die $error if error_kind($error) eq 'usage';
    $self->facts->{error} = $command->log->masked( error_text($error) );
    $self->report_error( $self->facts->{error} );
    return error_exit_code($error);
}

sub _build_command ($self) {
    $self->set( conf => $self->paths->[0], conf_dir => undef );
    return $self->command_class->new( options => $self->options, is_like_mha => 0 );
}

1;
