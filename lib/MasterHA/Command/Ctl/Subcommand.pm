package MasterHA::Command::Ctl::Subcommand;
use MasterHA::Class;
extends 'MasterHA::Command';

use List::Util qw(max);
use MasterHA::Config;
use MasterHA::Config::Directory qw(configs_in installed_configs);
use MasterHA::Control::Client;
use MasterHA::Error       qw(attempt error_kind error_text fail);
use MasterHA::Node::Clock qw(wait_until);
use MasterHA::Report::View;
use MasterHA::State;
use Time::HiRes     ();
use Types::Standard qw(ArrayRef Str);

# What masterha_ctl's subcommands share: finding the clusters, and printing one answer for each, as text or JSON.
# A subclass gives answer($state, $config), which returns the exit code, the text and the pairs for JSON.
# It may give own_flags and check_flags too.

use constant { NOT_RUNNING => 2, MANAGER_SECONDS => 10, LONGEST_TIME => 366 * 86_400 };

my %SECONDS = ( q{} => 1, s => 1, m => 60, h => 3600, d => 86_400 );

# The configs of the clusters that are meant.
has paths => ( is => 'lazy', isa => ArrayRef [Str] );

sub flags ($self) {
    return { map { $_ => undef } 'conf=s', 'global_conf=s', 'workdir|manager_workdir=s' };
}

# --for is always declared, or it would pass for an abbreviation of --format.
sub new_flags ($self) { return { 'format=s' => 'text', 'conf_dir=s' => undef, 'for=s' => undef, $self->own_flags } }

sub own_flags     ($self) { return }
sub check_flags   ($self) { return }
sub unknown_flags ($self) { return 'refuse' }
sub has_log       ($self) { return 0 }
sub word_limit    ($self) { return 1 }
sub cluster_name  ($self) { return $self->options->words->[0] }

# Then JSON is a list.
sub is_for_many ($self) {
    return defined $self->flag('conf_dir') && !defined $self->cluster_name;
}

sub run ($self) {
    $self->check_for;
    $self->check_flags;
    return $self->print_answers( $self->answers );
}

sub check_for ($self) {
    my %own = $self->own_flags;
    return if !$self->flag_given('for') || exists $own{'for=s'};
    return $self->usage_error('--for goes with pause or downtime, not with this subcommand.');
}

# Each is { code, data, text }; there is no text after an error.
sub answers ($self) {
    return map { $self->answer_for($_) } @{ $self->paths };
}

sub print_answers ( $self, @answers ) {
    if ( $self->prints_json ) {
        $self->print_json( $self->is_for_many ? [ map { $_->{data} } @answers ] : $answers[0]{data} );
    }
    else {
        defined $_->{text} ? print $_->{text} : $self->report_error( $_->{data}{error} ) for @answers;
    }
    return max map { $_->{code} } @answers;
}

sub client ( $self, $state ) {
    return MasterHA::Control::Client->new( state => $state );
}

# So that a status which is asked for next shows the cluster as we have left it.
sub wait_for_manager ( $self, $state ) {
    my ( $since, $view ) = ( Time::HiRes::time(), MasterHA::Report::View->new( state => $state ) );
    my $has_looked = sub () {
        my $now = $view->read;
        return !$now || !$now->{is_running} || $now->{status} eq 'PING_OK' && $now->{checked_at} > $since;
    };
    return $self->client($state)->ask_for_check && attempt { wait_until( MANAGER_SECONDS, $has_looked ) };
}

# A flag such as --for=30m, or undef if it is not given.
sub seconds_of ( $self, $name ) {
    my $text = $self->flag($name) // return undef;
    my ( $count, $unit ) = $text =~ /\A(\d+)([smhd]?)\z/a;
    my $seconds = $count && $count * $SECONDS{$unit};
    return $seconds if $seconds && $seconds <= LONGEST_TIME;
    return $self->usage_error("--$name takes a time from a second to a year, such as 90s, 30m, 2h or 1d.");
}

# A flag such as --reason, which goes into the log and the status.
sub line_of ( $self, $name ) {
    my $text = $self->flag($name);
    $self->usage_error("--$name takes one line of at most 200 bytes.")
        if ( $text // q{} ) !~ /\A[^\0-\x1f\x7f]{0,200}\z/;
    return $text;
}

# The configs that a name is looked up in.
sub known_paths ($self) {
    my ( $conf, $directory, $global ) = map { $self->flag($_) } qw(conf conf_dir global_conf);
    $self->usage_error('Give either --conf=FILE or --conf_dir=DIR.') if defined $conf && defined $directory;
    return $conf                                                     if defined $conf;
    my @paths =
        defined $directory ? configs_in( $directory, $global ) : installed_configs( $ENV{MASTERHA_CONF}, $global );
    return @paths ? @paths : fail("There is no APP.cnf in $directory.");
}

sub _build_paths ($self) {
    my ( $name, @paths ) = ( $self->cluster_name, $self->known_paths );
    my $names = join ', ', map { MasterHA::Config->app_of($_) } @paths;
    if ( defined $name ) {
        my @named = grep { MasterHA::Config->app_of($_) eq $name } @paths;
        return \@named                                                                                  if @named == 1;
        $self->usage_error( "$name is both " . join( ' and ', @named ) . '. Choose with --conf=FILE.' ) if @named;
        $self->usage_error("There is no cluster called $name. Known here: $names.");
    }
    return \@paths       if @paths == 1 || $self->is_for_many;
    return [ $paths[0] ] if $paths[0] eq ( $ENV{MASTERHA_CONF} // q{} );
    return $self->usage_error("Name the cluster after the subcommand, or set MASTERHA_CONF. Known here: $names.");
}

sub answer_for ( $self, $path ) {
    my ( $app, $code, $text, %data ) = MasterHA::Config->app_of($path);
    my $error = attempt {
        my $config = $self->load_config($path);
        ( $code, $text, %data ) = $self->answer( MasterHA::State->for_config($config), $config );
    };
    return { code => $code, text => $text, data => { %data, app => $app } } if !$error;
    return {
        code => error_kind($error) eq 'unreachable' ? NOT_RUNNING : 1,
        data => { app => $app, error => error_text($error) }
    };
}

1;
