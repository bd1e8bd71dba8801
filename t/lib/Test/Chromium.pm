package Test::Chromium;
use v5.26;
use Moo;
use experimental 'signatures';

# One tab of headless Chromium, driven over its debugging pipe.

use File::Temp   qw(tempdir);
use JSON::PP     qw(decode_json encode_json);
use MIME::Base64 qw(decode_base64);
use POSIX        ();

has program => ( is => 'ro', required => 1 );

# What the browser has reported unasked: { method, params } each.
has events => ( is => 'ro', default => sub { [] } );

my @FLAGS = qw(--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --hide-scrollbars --remote-debugging-pipe);

sub BUILD ( $self, $ ) {
    pipe my $commands,  $self->{to} or die "pipe: $!";
    pipe $self->{from}, my $answers or die "pipe: $!";
    my @flags   = ( @FLAGS, '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1', $> == 0 ? '--no-sandbox' : () );
    my $profile = tempdir( CLEANUP => 1 );
    $self->{pid} = fork // die "fork: $!";
    if ( !$self->{pid} ) {
        POSIX::dup2( fileno $commands, 0 );
        POSIX::dup2( fileno $answers,  1 );
        exec 'sh', '-c', 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', 'sh', $self->program, @flags,
            "--user-data-dir=$profile"
            or POSIX::_exit(127);
    }
    undef $_ for $commands, $answers;
    my $target = $self->call( 'Target.createTarget', url => 'about:blank' )->{targetId};
    $self->{session} = $self->call( 'Target.attachToTarget', targetId => $target, flatten => \1 )->{sessionId};
    $self->call("$_.enable") for qw(Page Network Log);
    return;
}

sub call ( $self, $method, %params ) {
    my $id = ++$self->{id};
    my %message =
        ( id => $id, method => $method, params => \%params, map { ( sessionId => $_ ) } $self->{session} // () );
    syswrite $self->{to}, encode_json( \%message ) . "\0";
    my $answer = $self->_read_until( sub ($got) { ( $got->{id} // 0 ) == $id } );
    return $answer->{result} // die "$method: $answer->{error}{message}\n";
}

sub visit ( $self, $url, %how ) {
    $self->call(
        'Emulation.setDeviceMetricsOverride',
        width             => $how{width} // 1120,
        height            => 300,
        deviceScaleFactor => 1,
        mobile            => \0
    );
    $self->call( 'Emulation.setEmulatedMedia',
        features => [ { name => 'prefers-color-scheme', value => $how{scheme} // 'light' } ] );
    return $self->loading( sub () { $self->call( 'Page.navigate', url => $url ) } );
}

# Returns when the page that $action leads to has loaded.
sub loading ( $self, $action ) {
    my $is_load = sub ($event) { ( $event->{method} // q{} ) eq 'Page.loadEventFired' };
    @{ $self->events } = ();
    $action->();
    $self->_read_until($is_load) if !grep { $is_load->($_) } @{ $self->events };
    return $self;
}

sub evaluate ( $self, $expression ) {
    my $answer = $self->call( 'Runtime.evaluate', expression => $expression, returnByValue => \1 );
    die "$expression: $answer->{result}{description}\n" if $answer->{exceptionDetails};
    return $answer->{result}{value};
}

sub screenshot ($self) {
    return decode_base64( $self->call( 'Page.captureScreenshot', captureBeyondViewport => \1 )->{data} );
}

sub _read_until ( $self, $is_wanted ) {
    local $/ = "\0";
    local $SIG{ALRM} = sub (@) { die "Chromium has said nothing for 60 s\n" };
    alarm 60;
    while ( defined( my $text = readline $self->{from} ) ) {
        chomp $text;
        my $message = decode_json($text);
        push @{ $self->events }, $message if $message->{method};
        next if !$is_wanted->($message);
        alarm 0;
        return $message;
    }
    die "Chromium has ended\n";
}

sub DEMOLISH ( $self, $ ) {
    local $? = 0;
    kill TERM => $self->{pid} and waitpid $self->{pid}, 0 if $self->{pid};
    return;
}

1;
